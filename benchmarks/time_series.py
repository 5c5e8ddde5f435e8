"""Forecasts, fake interventions and alarms, on real series and simulated outbreaks, beside their peers.

python -m benchmarks.time_series PART [--python PATH] [--rscript PATH] [--cache DIR] [--seed N]

PART is `forecasts`, `held_out`, `controls`, `drift`, `alarms`, `calm` or `timing`.
`--python` is a Python that has statsforecast, and `--rscript` an Rscript that has surveillance. A peer is run
once, and its answers are then read from `--cache`.
"""

import argparse
import hashlib
import json
import os
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
from scipy.special import ndtri

from benchmarks.time_series_cases import (
    WATCHED,
    WEEKS,
    calm_world,
    held_out_cases,
    outbreak_world,
    real_cases,
    states,
)
from riskfit.analyses.before_after.impact import stored_effects
from riskfit.analyses.time_series.alarms import FALSE_ALARM_RATE, judge, read_alarms
from riskfit.analyses.time_series.backtest import ranks, share_held
from riskfit.analyses.time_series.counts import read_counts
from riskfit.analyses.time_series.impact import impact_result
from riskfit.analyses.time_series.job import TIME_SERIES, without_intervention
from riskfit.analyses.time_series.model import build_model, cells_of, predictive, state_space
from riskfit.analyses.time_series.spec import TimeSeriesSpec
from riskfit.engine.fit import fit
from riskfit.jobs import Result, Sampler, Task, ignore_progress
from riskfit.posterior.estimates import DEFAULT_INTERVAL

HERE = Path(__file__).parent
SAMPLER = Sampler(seed=1, chains=2, draws=500)
KEPT, WORLDS, FAKE_LAWS = 0.7, 150, 20
RATES = (FALSE_ALARM_RATE, 0.05)
SPEC = TimeSeriesSpec(time="time", count="count", by="series")


def peer(command, text, cache):
    """Returns what the command prints when it is given the text, or None if the peer is not at hand."""
    kept = cache / hashlib.sha256(Path(command[1]).read_bytes() + text.encode()).hexdigest()
    if not kept.exists() and command[0]:
        printed = subprocess.run(command, input=text, stdout=subprocess.PIPE, text=True, check=True).stdout
        cache.mkdir(parents=True, exist_ok=True)
        kept.write_text(printed)
    return kept.read_text() if kept.exists() else None


def peer_forecasts(case, python, cache):
    asked = [
        {
            "counts": each["count"].to_list(),
            "season": 12 if each["time"].dtype.is_temporal() else 1,
            "horizon": case.horizon,
        }
        for origin in case.origins
        for each in next(case.split(origin)).partition_by("series", maintain_order=True)
    ]
    return json.loads(peer([python, HERE / "statsforecast_models.py"], json.dumps(asked), cache) or "{}")


def peer_alarms(worlds, rscript, cache):
    lines = "".join(" ".join(map(str, counts)) + "\n" for counts, _ in worlds)
    return peer([rscript, HERE / "farrington.R", str(WATCHED)], lines, cache)


def crps(draws, observed):
    ordered, count = np.sort(draws, axis=-1), draws.shape[-1]
    spread = ordered @ (2 * np.arange(count) + 1 - count) / count**2
    return np.abs(ordered - observed[..., None]).mean(axis=-1) - spread


def held(draws, observed):
    return share_held(*ranks(draws, observed), 0.95).mean()


def experiment(table, start, treated=None):
    """Fits what an intervention at `start` leaves untouched, which is also the fit that forecasts the rest.

    Returns series × periods × draws of the rest, whether an effect is claimed, and whether a fall is found
    once those counts have been thinned.
    """
    counts = read_counts(table, SPEC.model_copy(update={"intervention": str(start), "treated": treated}))
    built, random, later = without_intervention(counts), np.random.default_rng(1), counts.under_intervention
    draws = fit(built.design.layout, built.observations, SAMPLER)[0].draws
    fitted = predictive(counts, built.design, cells_of(counts, later), draws.of, draws.count, 1)
    foretold = fitted.family.sample(random, fitted.at(slice(None)))
    thinned = replace(counts, events=random.binomial(counts.events.astype(int), KEPT).astype(float))
    fake, real = (
        stored_effects(impact_result(each, built.design, draws, 1, []), DEFAULT_INTERVAL)[0]["cmf"]
        for each in (counts, thinned)
    )
    by_series = foretold.reshape(-1, counts.treated.sum(), draws.count).swapaxes(0, 1)
    return by_series, not fake.lower < 1 < fake.upper, real.upper < 1


def forecasts(options, cases=real_cases):
    for case in cases():
        runs, observed, scales = [], [], []
        for origin in case.origins:
            past, future = case.split(origin)
            runs += [experiment(job, future["time"].min()) for job in case.jobs(pl.concat([past, future]))]
            observed.append(future["count"].to_numpy().reshape(-1, case.horizon))
            # Series that are fitted apart differ a thousandfold in size.
            means = past.group_by("series", maintain_order=True).mean()["count"]
            scales += [1 if case.together else mean for mean in means]
        draws, claimed, found = zip(*runs, strict=True)
        draws, observed, scales = np.concatenate(draws), np.concatenate(observed), np.array(scales)[:, None]
        print(
            f"{case.name}: {len(runs)} fits, {observed.size} forecasts. Fake effects claimed {sum(claimed)}, "
            f"real ones found {sum(found)}.\n  riskfit: CRPS {(crps(draws, observed) / scales).mean():.4g}, "
            f"held {held(draws, observed):.1%}, "
            f"totals held {held(draws.sum(axis=1), observed.sum(axis=1)):.1%}",
            flush=True,
        )
        for name, answers in peer_forecasts(case, options.python, options.cache).items():
            if None in answers:
                print(f"  {name}: refuses so short a series")
                continue
            mean, sd = np.nan_to_num(np.array(answers), posinf=0).swapaxes(0, 1)[..., None]
            normal = mean + sd * ndtri((np.arange(1000) + 0.5) / 1000)
            whole = normal.round().clip(0)
            as_given, as_counts = ((crps(each, observed) / scales).mean() for each in (normal, whole))
            print(
                f"  {name}: CRPS {as_given:.4g}, or {as_counts:.4g} as counts, "
                f"held {held(whole, observed):.1%}"
            )


def held_out(options):
    forecasts(options, held_out_cases)


def controls(options):
    """Gives one state at a time a law in one of its last years, with 15 other states as controls."""
    table, random, runs = states("us_seatbelt_laws.csv"), np.random.default_rng(1), []
    for _ in range(FAKE_LAWS):
        chosen = random.choice(table["series"].unique().sort(), 16, replace=False).tolist()
        start = int(random.integers(1989, 1996))
        part = table.filter(pl.col("series").is_in(chosen), pl.col("time") < start + 3)
        runs.append(experiment(part, start, chosen[:1])[1:])
    claimed, found = np.sum(runs, axis=0)
    print(f"Of {FAKE_LAWS} laws, fake effects claimed {claimed}, real ones found {found}.")


def drift(options):
    """Gives a fake law to 4 of 10 sites that were leaving the others by 1% a year, too slowly to be clear."""
    random, runs = np.random.default_rng(options.seed), []
    site, year = np.divmod(np.arange(120), 12)
    for _ in range(FAKE_LAWS):
        wander = random.normal(0, 0.01, (10, 12)).cumsum(axis=1).ravel()
        rate = 1000 * np.exp(random.normal(0, 0.3, 10)[site] + wander - 0.01 * year * (site < 4))
        table = pl.DataFrame({"series": site, "time": 2000 + year, "count": random.poisson(rate)})
        runs.append(experiment(table, 2007, [0, 1, 2, 3])[1:])
    claimed, found = np.sum(runs, axis=0)
    print(f"Of {FAKE_LAWS} laws, fake effects claimed {claimed}, real ones found {found}.")


def raised(events, rates, last=WATCHED, cycle=52):
    """Returns rates × periods: whether each of the last periods raises an alarm in any series."""
    time, series = np.indices(events.reshape(len(events), -1).shape).reshape(2, -1)
    table = pl.DataFrame({"time": time, "series": series, "count": events.ravel()})
    counts = read_counts(table, SPEC.model_copy(update={"cycle": cycle}))
    stored = judge(counts, state_space(counts, build_model(counts, counts.seen)), 1, ignore_progress)
    stored |= Result({"diagnostics": {"findings": []}})
    found = [[each.alarm for each in read_alarms(counts, stored, last, rate).data] for rate in rates]
    return np.reshape(found, (len(rates), last, -1)).any(axis=2)


def calm(options):
    """Counts the alarms in series that have no outbreak, after their first two years."""
    random = np.random.default_rng(options.seed)

    def monthly(mean, width):
        season = 0.2 * np.cos(np.arange(120) * np.pi / 6)[:, None]
        return random.poisson(mean * np.exp(season + random.normal(0, 0.1, (120, width))))

    kinds = {
        "Weekly": [(calm_world(random, at % 2)[0], 208, 52) for at in range(50)],
        "Monthly, 0.3 events": [(monthly(0.3, 1), 96, 12) for _ in range(40)],
        "Monthly, 100 events": [(monthly(100, 1), 96, 12) for _ in range(40)],
        "Monthly, 8 series of 3 events": [(monthly(3, 8), 96, 12) for _ in range(20)],
    }
    for name, worlds in kinds.items():
        found = np.hstack([raised(events, RATES, *rest) for events, *rest in worlds])
        shares = (f"{each.mean():.2%} at {rate}" for rate, each in zip(RATES, found, strict=True))
        print(f"{name}: {', '.join(shares)}, of {found.shape[1]:,} periods", flush=True)


def alarms(options):
    worlds = [outbreak_world(options.seed + at) for at in range(WORLDS)]
    ours = np.array([raised(events, RATES) for events, _ in worlds]).swapaxes(0, 1)
    methods = {f"riskfit at {rate}": each for rate, each in zip(RATES, ours, strict=True)}
    if printed := peer_alarms(worlds, options.rscript, options.cache):
        methods["farringtonFlexible at 0.01"] = np.array(printed.split(), int).reshape(WORLDS, WATCHED) > 0
    during = np.array([np.isin(np.arange(WEEKS - WATCHED, WEEKS), weeks) for _, weeks in worlds])
    for name, each in methods.items():
        print(
            f"{name}: found {(each & during).any(axis=1).sum()} of {WORLDS} outbreaks, with "
            f"{each[~during].sum()} false alarms in {(~during).sum():,} weeks ({each[~during].mean():.1%})"
        )


def timing(options):
    """Runs whole jobs at the default number of draws."""
    random = np.random.default_rng(1)
    for periods, width, cycle, level in ((108, 1, 12, 300), (312, 1, 52, 5), (12, 200, 4, 2)):
        time, series = np.indices((periods, width)).reshape(2, -1)
        mean = level * random.lognormal(0, 0.5, width)[series] * (1 + 0.2 * np.cos(2 * np.pi * time / cycle))
        table = pl.DataFrame(
            {"time": time, "series": series, "count": random.poisson(random.gamma(50, mean / 50))}
        )
        start = sum(os.times()[:4])
        result = TIME_SERIES.run(Task(table, SPEC.model_copy(update={"cycle": cycle}), Sampler(seed=1)))
        print(
            f"{width} series of {periods} periods: {sum(os.times()[:4]) - start:.1f} CPU seconds, of which "
            f"{result.timings['sampling_cpu_s']:.1f} sampling. {result.document('diagnostics')['retries']}",
            flush=True,
        )


if __name__ == "__main__":
    parts = {part.__name__: part for part in (forecasts, held_out, controls, drift, alarms, calm, timing)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--python")
    parser.add_argument("--rscript")
    parser.add_argument("--cache", type=Path, default=Path.home() / ".cache/riskfit/peers")
    parser.add_argument("--seed", type=int, default=100)
    chosen = parser.parse_args()
    parts[chosen.part](chosen)
