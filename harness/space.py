"""Invented maps, and risks that vary smoothly over them."""

import json

import numpy as np
import polars as pl
import shapely
from shapely.geometry import mapping


def districts(rng, count):
    """Irregular areas that tile half a degree, and their centres in a unit square."""
    centres = rng.random((count, 2))
    cells = shapely.voronoi_polygons(shapely.MultiPoint(centres), ordered=True).geoms
    tiles = shapely.intersection(np.array(list(cells)), shapely.box(0, 0, 1, 1))
    return shapely.transform(tiles, lambda points: points / 2 + [10, 50]), centres


def geojson(shapes, name="area", labels=None):
    features = [
        {"type": "Feature", "properties": {name: label}, "geometry": shape and mapping(shape)}
        for label, shape in zip(labels or [f"A{at}" for at in range(len(shapes))], shapes, strict=True)
    ]
    return json.dumps({"type": "FeatureCollection", "features": features}).encode()


def smooth_field(rng, centres, reach=0.15):
    """Sums random waves, which is no model that riskfit fits. Its SD is 1."""
    field = np.cos(centres @ rng.normal(0, 1 / reach, (2, 40)) + rng.uniform(0, 2 * np.pi, 40)).sum(axis=1)
    return (field - field.mean()) / field.std()


def area_counts(rng, centres, smooth=0.5, rough=0.2, events=8):
    """A row for each area, with a predictor x whose coefficient is 0.3, and each area's true `rate`."""
    count = len(centres)
    x = 0.7 * smooth_field(rng, centres) + 0.7 * rng.normal(size=count)
    people = (1000 * np.exp(0.6 * smooth_field(rng, centres) + rng.normal(0, 0.5, count))).round()
    effect = smooth * smooth_field(rng, centres) + rng.normal(0, rough, count)
    rate = events / 1000 * np.exp(0.3 * x + effect)
    labels = [f"A{at}" for at in range(count)]
    return pl.DataFrame(
        {"area": labels, "x": x, "people": people, "rate": rate, "y": rng.poisson(rate * people)}
    )
