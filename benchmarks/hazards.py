"""How often the hazard's shape is faulted, rightly or not, and whether the model that is offered cures it."""

import argparse
import zlib
from collections import Counter
from itertools import product

import numpy as np

from harness.running import effect, faults, run
from harness.survival import HAZARD_RATIO, HAZARDS, follow_up


def outcomes(hazard, rows, number):
    table = follow_up(np.random.default_rng([zlib.crc32(hazard.encode()), rows, number]), hazard, rows, 2.5)
    job = run(table, "time | cens(censored) ~ treated + age", "weibull", seed=number)
    found = faults(job)
    yield from found
    yield "covered" * covers(job)
    if "hazard_shape" in found:
        cured = run(table, seed=number, **found["hazard_shape"].next_model)
        yield from (f"then {code}" for code in faults(cured))
        yield "then covered" * covers(cured)


def covers(job):
    ratio = effect(job, "treated").hazard_ratio
    return ratio.lower < HAZARD_RATIO < ratio.upper


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("hazards", nargs="*", default=list(HAZARDS))
    parser.add_argument("--rows", type=int, nargs="+", default=[150, 600])
    parser.add_argument("--runs", type=int, default=50)
    options = parser.parse_args()
    print("How many runs had each finding, and how many covered the true hazard ratio.")
    for hazard, rows in product(options.hazards, options.rows):
        counts = Counter(each for at in range(options.runs) for each in outcomes(hazard, rows, at) if each)
        print(f"{hazard}, {rows} rows:", dict(sorted(counts.items())), flush=True)


if __name__ == "__main__":
    main()
