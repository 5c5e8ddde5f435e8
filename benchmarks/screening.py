"""How often screening and its CURE finding are right, on simulated roads, and how long screening takes.

python -m benchmarks.screening [--repeats N] [--sites N] [--only cure|ranking|speed]
"""

import argparse
import time

import numpy as np

from harness.roads import FORMULA, regression, segments
from harness.running import ask, findings

WITH_SITES = f"{FORMULA} + (1 | site)"
# The roads, the formula, and whether the table says which site a row is of.
CURE_WORLDS = {
    "Sound: independent rows": ({"sites": 1200, "years": 1}, FORMULA, True),
    "Sound: rare events": ({"rate": 0.08}, FORMULA, True),
    "Sound: sites that differ, over 5 years": ({"years": 5, "rate": 2}, FORMULA, True),
    "Sound: the same with no column of sites": ({"years": 5, "rate": 2}, FORMULA, False),
    "Sound: fitted with site effects": ({"sites": 200}, WITH_SITES, True),
    "A bend of 0.15 z²": ({"bend": lambda z: 0.15 * z**2}, FORMULA, True),
    "A bend of 0.25 z²": ({"bend": lambda z: 0.25 * z**2}, FORMULA, True),
    "A step of 0.7 in the top sixth": ({"bend": lambda z: 0.7 * (z > 1)}, FORMULA, True),
}
RANKING_WORLDS = {
    "Lasting differences": {},
    "Half of them lasting": {"lasting": 0.2, "passing": 0.2, "rate": 2},
    "None lasting": {"lasting": 0, "passing": 0.35, "rate": 2},
}


def cure(repeats, _):
    print("| World | Over 5% outside the band along traffic | Finding | `nonlinearity` |")
    print("|---|---|---|---|")
    for name, (world, formula, has_sites) in CURE_WORLDS.items():
        outside = found = bent = 0
        for seed in range(count := repeats if name.startswith("Sound") else repeats // 3):
            table, _ = segments(np.random.default_rng(seed), **world)
            job = regression(table if has_sites else table.drop("site"), formula, seed=seed)
            outside += ask(job, "residuals").cure[0].share_outside > 0.05
            found += "cumulative_residuals" in findings(job)
            bent += "nonlinearity" in findings(job)
        print(f"| {name} | {outside} of {count} | {found} of {count} | {bent} of {count} |", flush=True)


def ranking(repeats, _):
    print("| World | Method | Of the first ten: said, truly worst | Their excess: said, true | Warned |")
    print("|---|---|---|---|---|")
    for name, world in RANKING_WORLDS.items():
        for formula in (FORMULA, WITH_SITES):
            figures = []
            for seed in range(repeats // 6):
                table, truth = segments(np.random.default_rng(seed), **world)
                found = ask(regression(table, formula, seed=seed), "screening", site="site")
                first = [int(each.site) for each in found.data[:10]]
                hits = np.isin(first, np.argsort(-truth)[:10]).sum() if truth.any() else np.nan
                said = np.mean([each.excess.mean for each in found.data[:10]])
                warned = any(each.code == "passing_variation" for each in found.findings)
                figures.append([found.truly_worst, hits, said, truth[first].mean(), warned])
            means = np.mean(figures, axis=0)
            print(f"| {name} | {found.method} |", "{:.1f}, {:.1f} | {:.1f}, {:.1f} | {:.0%} |".format(*means))


def speed(_, sites):
    table, _ = segments(np.random.default_rng(0), sites, years=5, rate=2)
    for formula in (FORMULA, WITH_SITES):
        job = regression(table, formula, chains=4, draws=1000)
        questions = {"screening": {"site": "site"}, "residuals": {}}
        for kind, options in (questions | ({"groups": {"group": "site"}} if "|" in formula else {})).items():
            wall, cpu = time.perf_counter(), time.process_time()
            ask(job, kind, **options)
            wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
            print(f"{formula}: {kind} took {wall:.1f} s, and {cpu:.1f} s of CPU", flush=True)


def main():
    parts = {"cure": cure, "ranking": ranking, "speed": speed}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=120)
    parser.add_argument("--sites", type=int, default=10_000)
    parser.add_argument("--only", choices=parts)
    options = parser.parse_args()
    for name in [options.only] if options.only else parts:
        parts[name](options.repeats, options.sites)


if __name__ == "__main__":
    main()
