"""How often default answers are right in worlds that no model of riskfit's generated, over HTTP.

python -m benchmarks.worlds [--runs N] [--first-seed N] [WORLD...]

An answer is right if its 95% interval holds the truth and, where there is a real effect, leaves out
"no effect". A world holds if 85% of its runs are right.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import polars as pl
from scipy.special import expit

from harness.serving import serving

DATA = Path(__file__).resolve().parents[2] / "shared" / "data"
WORLDS = {}


def world(function):
    WORLDS[function.__name__] = function
    return function


def is_right(api, job, variable, start, end, truth):
    asked = {"variable": variable, "from": start, "to": end}
    ratio = api.post(f"/v1/jobs/{job}/effects", json=asked).raise_for_status().json()["ratio"]
    return ratio["lower"] <= truth <= ratio["upper"] and (
        truth == 1 or not ratio["lower"] <= 1 <= ratio["upper"]
    )


def upload(api, columns):
    return api.upload(pl.DataFrame(columns).write_csv().encode())


def studied(api, columns, truth, start=0, end=1, **roles):
    """The outcome is `y`, and the question is about `x`."""
    job = api.fit(upload(api, columns), {"kind": "study", "outcome": "y", "predictors": ["x"], **roles})
    return is_right(api, api.get(job["links"]["study"]).json()["recommended"], "x", start, end, truth)


def advised(api, columns, truth, model, start=0, end=1):
    """Fits a typed formula, and follows the first piece of advice until there is none."""
    dataset = upload(api, columns)
    for _ in range(5):
        job = api.fit(dataset, model)
        findings = api.get(job["links"]["diagnostics"]).json()["findings"]
        if not (model := next((each["next_model"] for each in findings if each["next_model"]), None)):
            break
    return is_right(api, job["id"], "x", start, end, truth)


def flags(rng, chance, size=None):
    return (rng.random(size or np.shape(chance)) < chance).astype(int)


def groups(rng, count, rows_each, sd):
    """Each row's group, and that group's effect."""
    group = np.repeat(np.arange(count), rows_each)
    return [f"G{at}" for at in group], rng.normal(0, sd, count)[group]


@world
def careful_drivers_drive_longer(api, rng):
    """Long trips are riskier for every driver, though the safest drivers make the longest."""
    g, care = groups(rng, 60, 40, 0.8)
    x = (4 + 1.5 * care + rng.normal(0, 1, len(g))).round(1)
    risk = lambda hours: expit(-2.2 - 1.5 * care + 0.35 * (hours - 4))  # noqa: E731
    return studied(
        api, {"y": flags(rng, risk(x)), "x": x, "g": g}, risk(5).mean() / risk(3).mean(), 3, 5, group="g"
    )


@world
def night_shifts_at_slow_plants(api, rng):
    """A text predictor with no effect on a measurement, whose mix goes with the plants' own levels."""
    g, level = groups(rng, 40, 6, 3)
    x = np.array(["day", "late", "night"])[np.digitize(level + rng.normal(0, 2.5, len(g)), [-1.5, 1.5])]
    return studied(api, {"y": rng.normal(30 + level, 4), "x": x, "g": g}, 1, "day", "night", group="g")


@world
def training_stops_the_first_injury(api, rng):
    x = flags(rng, 0.5, 800)
    y = (1 + rng.negative_binomial(1.5, 0.3, 800)) * flags(rng, 0.6 - 0.25 * x)
    return studied(api, {"y": y, "x": x}, 0.35 / 0.6)


@world
def fewer_accidents_but_larger(api, rng):
    """More zeros and larger counts cancel out."""
    x = flags(rng, 0.5, 600)
    return studied(api, {"y": rng.poisson(3 + 3 * x) * flags(rng, 0.8 - 0.4 * x), "x": x}, 1)


@world
def young_and_old_drivers(api, rng):
    x = rng.integers(17, 90, 3000)
    risk = lambda age: 0.08 + 0.3 * np.exp((17 - age) / 6) + 0.35 * expit((age - 75) / 5)  # noqa: E731
    return studied(api, {"y": flags(rng, risk(x)), "x": x}, risk(45) / risk(20), 20, 45)


@world
def nine_weather_codes(api, rng):
    x, rates = rng.integers(1, 10, 900), np.array([0, 2, 2.2, 4, 1.8, 2, 3.5, 2.1, 1.5, 2.4])
    return studied(api, {"y": rng.poisson(rates[x] * rng.gamma(6, 1 / 6, 900)), "x": x}, 1.8 / 4, 3, 4)


@world
def confounder_that_bends(api, rng):
    """The youngest and the oldest are both treated more and die more. The treatment does nothing."""
    age = rng.uniform(-2, 2, 2500).round(2)
    columns = {"y": flags(rng, expit(-2.3 + 0.5 * age**2)), "x": flags(rng, expit(age**2 - 1.3)), "age": age}
    return studied(api, columns, 1, predictors=["x", "age"])


@world
def cameras_on_the_busiest_roads(api, rng):
    """Crashes grow more slowly than traffic, so busy roads have low rates with or without a camera."""
    traffic = rng.lognormal(0, 1, 500)
    y = rng.poisson(4 * traffic**0.6 * rng.gamma(8, 1 / 8, 500))
    return studied(api, {"y": y, "x": flags(rng, expit(2 * np.log(traffic))), "t": traffic}, 1, exposure="t")


@world
def lighting_helps_only_in_the_country(api, rng):
    """Most lit roads are in towns, where lighting does nothing."""
    rural = flags(rng, 0.5, 1200)
    x = flags(rng, 0.85 - 0.7 * rural)
    columns = {"y": rng.poisson(np.where(rural, 3 * 0.4**x, 3)), "x": x, "rural": rural}
    return studied(api, columns, 1 - 0.6 * rural.mean(), predictors=["x", "rural"])


@world
def same_typical_cost_but_a_longer_tail(api, rng):
    x = flags(rng, 0.5, 1500)
    return studied(
        api, {"y": rng.lognormal(7, 0.6 + 0.6 * x).round(2), "x": x}, np.exp((1.2**2 - 0.6**2) / 2)
    )


@world
def claims_that_are_often_nothing(api, rng):
    x = flags(rng, 0.3, 1500)
    y = (rng.gamma(1.5, 400 + 200 * x) * flags(rng, 0.4 + 0.1 * x)).round(2)
    return studied(api, {"y": y, "x": x}, 1.5 * 0.5 / 0.4)


@world
def vehicles_in_a_crash(api, rng):
    x = flags(rng, 0.5, 500)
    y = 1 + flags(rng, 0.55 + 0.2 * x) + flags(rng, 0.08 + 0.04 * x)
    return studied(api, {"y": y, "x": x}, 1.87 / 1.63)


@world
def speed_kills_without_injuring(api, rng):
    """Five levels, of which a number moves the highest alone."""
    x = rng.uniform(30, 110, 4000).round()
    risk = lambda speed: expit(-3 + (speed - 70) / 30)  # noqa: E731
    y = np.where(flags(rng, risk(x)), 4, rng.choice(4, 4000, p=[0.3, 0.3, 0.25, 0.15]))
    return studied(api, {"y": y, "x": x}, risk(90) / risk(50), 50, 90, levels=[0, 1, 2, 3, 4])


@world
def all_aboard_or_a_few(api, rng):
    """A measure makes total losses rarer, and does nothing for the other crashes."""
    x, n = flags(rng, 0.5, 700), np.ceil(rng.lognormal(2.5, 1, 700)).astype(int)
    y = np.where(flags(rng, 0.5 - 0.25 * x), n, rng.binomial(n, rng.beta(1, 4, 700)))
    return studied(api, {"y": y, "x": x, "n": n}, 0.4 / 0.6, trials="n")


@world
def unknown_ages_written_as_99_and_minus_1(api, rng):
    age = rng.integers(16, 81, 3000)
    risk = lambda years: expit(-4 + 0.045 * years)  # noqa: E731
    x = rng.choice([99, -1, 0], 3000, p=[0.12, 0.08, 0.8])
    columns = {"y": flags(rng, risk(age)), "x": np.where(x == 0, age, x)}
    return studied(api, columns, risk(70) / risk(30), 30, 70)


@world
def depots_that_nobody_declared(api, rng):
    g, effect = groups(rng, 16, 50, 0.35)
    return studied(
        api, {"y": rng.poisson(2 * np.exp(effect)), "x": np.repeat(np.arange(16) % 2, 50), "depot": g}, 1
    )


@world
def risky_sites_work_more_nights(api, rng):
    """Each site has a row for its day hours and one for its night hours, which are no riskier."""
    (g, risk), x = groups(rng, 100, 2, 0.7), np.tile([0, 1], 100)
    hours = 4 * expit(3 * risk * (2 * x - 1))
    columns = {"y": rng.poisson(hours * np.exp(risk)), "x": x, "g": g, "t": hours}
    return studied(api, columns, 1, group="g", exposure="t")


@world
def idle_sites_are_inspected_less(api, rng):
    g, busy = groups(rng, 50, 6, 1.5)
    y = rng.poisson(5, len(g)) * flags(rng, expit(busy))
    return studied(api, {"y": y, "x": flags(rng, expit(1.5 * busy)), "g": g}, 1, group="g")


@world
def thirty_districts_written_as_numbers(api, rng):
    district = rng.integers(30, size=900)
    risk = rng.normal(0, 0.7, 30)[district]
    columns = {"y": rng.poisson(2 * np.exp(risk)), "x": flags(rng, expit(2 * risk)), "district": district + 1}
    return studied(api, columns, 1, predictors=["x", "district"])


@world
def rare_catastrophes(api, rng):
    """The typical cost falls by a fifth, but one claim in 25 is then 30 times as large."""
    x = flags(rng, 0.5, 1000)
    y = rng.gamma(4, 250, 1000) * np.where(x, 0.8 * (1 + 29 * flags(rng, 0.04, 1000)), 1)
    return studied(api, {"y": y.round(2), "x": x}, 0.8 * (1 + 29 * 0.04))


@world
def advice_on_zeros_is_followed(api, rng):
    x, z = flags(rng, 0.5, 700), rng.normal(size=700)
    y = rng.poisson(3 * np.exp(0.3 * z)) * flags(rng, 0.8 - 0.3 * x)
    return advised(api, {"y": y, "x": x, "z": z}, 0.5 / 0.8, {"formula": "y ~ x + z", "family": "poisson"})


@world
def advice_on_skew_is_followed(api, rng):
    """The groups' means are equal, though their medians are far apart."""
    x = flags(rng, 0.5, 800)
    y = np.where(x, rng.weibull(0.8, 800) / 1.133003, rng.gamma(6, 1 / 6, 800))
    return advised(api, {"y": 100 * y, "x": x}, 1, {"formula": "y ~ x", "family": "gaussian"})


def outliers(api, rng, risks):
    n = rng.integers(150, 900, len(risks))
    columns = {"y": rng.binomial(n, risks), "n": n, "g": [f"G{at}" for at in range(len(risks))]}
    job = api.fit(upload(api, columns), {"formula": "y | trials(n) ~ 1 + (1 | g)", "family": "binomial"})
    return {
        each["level"] for each in api.get(f"/v1/jobs/{job['id']}/groups/g").json()["data"] if each["outlier"]
    }


@world
def three_bad_hospitals(api, rng):
    found = outliers(api, rng, np.r_[[0.2] * 3, expit(rng.normal(-3, 0.12, 57))])
    return {"G0", "G1", "G2"} <= found and len(found) <= 4


@world
def hospitals_that_merely_differ(api, rng):
    return not outliers(api, rng, expit(rng.normal(-2.5, 0.4, 80)))


def real_roads(api, rng, effect):
    """A random half of Washington's segments are said to be treated, and their crashes are thinned."""
    roads = pl.read_csv(DATA / "washington_roads.csv")
    x = flags(rng, 0.5, roads["ID"].max() + 1)[roads["ID"]]
    columns = {
        "y": rng.binomial(roads["Total_crashes"], effect**x),
        "x": x,
        **roads["ID", "AADT", "Length"].to_dict(),
    }
    return studied(api, columns, effect, predictors=["x", "AADT"], exposure="Length", group="ID")


@world
def placebo_on_real_roads(api, rng):
    return real_roads(api, rng, 1)


@world
def real_benefit_on_real_roads(api, rng):
    return real_roads(api, rng, 0.5)


@world
def placebo_on_real_stays(api, rng):
    """Days in hospital, with a programme given to half of the providers at random."""
    stays = pl.read_csv(DATA / "medpar.csv", schema_overrides={"provnum": pl.String})
    provider = stays["provnum"].rank("dense").to_numpy()
    columns = {"y": stays["los"], "x": flags(rng, 0.5, provider.max() + 1)[provider], "g": provider}
    return studied(api, columns, 1, group="g")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=20)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("worlds", nargs="*", default=list(WORLDS))
    asked = parser.parse_args()
    seeds = range(asked.first_seed, asked.first_seed + asked.runs)
    with (
        tempfile.TemporaryDirectory() as folder,
        serving(Path(folder, "data")) as service,
        service.client() as api,
    ):
        for name in asked.worlds:
            if "_real_" in name and not DATA.exists():
                print(f"{name}: skipped, since the real data is absent")
                continue
            right = sum(bool(WORLDS[name](api, np.random.default_rng(seed))) for seed in seeds)
            print(f"{name}: right in {right} of {asked.runs}", flush=True)


if __name__ == "__main__":
    main()
