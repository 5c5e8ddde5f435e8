"""The reference cases over HTTP, side by side with brms and with PyMC and nutpie. See docs/performance.md.

    python -m benchmarks.peers [--brms CONDA_PREFIX] [--nutpie PYTHON] [--patience SECONDS] [CASE ...]

One thing runs at a time, at 4 chains of 1,000 draws, on every core. Run it on a quiet machine.
"""

import argparse
import json
import math
import statistics
import subprocess
import tempfile
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from harness.real_data import SHARED
from harness.serving import serving
from riskfit.engine.cores import core_count

HERE = Path(__file__).parent
NUTPIE_CASES = ("air_partial", "sea_zinb", "stroke", "salamanders_crossed")
STAGES = ("design_s", "prepare_s", "sampling_s", "diagnostics_s", "loo_s", "checks_s", "summary_s")
SEEDS = (1, 2, 3)
# Stan's estimate of the ESS of 4,000 draws is capped at this.
MOST_ESS = 4000 * math.log10(4000)


@dataclass(frozen=True)
class Run:
    wall_s: float
    cpu_s: float
    ess: float
    # Stopped early: its times are at least these, and its ESS at most this.
    is_bound: bool = False

    @property
    def efficiency(self):
        return self.ess / self.cpu_s


@contextmanager
def started_service(folder):
    """A service is ready with its first worker, so this waits for the others to have loaded too."""
    with serving(folder) as service:
        for _ in range(60):
            if psutil.cpu_percent(0.5) < 25:
                break
        yield service


def run_riskfit(api, case):
    """The median of each figure over a few seeds, and the stages' times."""
    dataset, runs = api.upload(SHARED / "data" / case["data"]), []
    others = {
        field: api.upload(SHARED / "data" / file)["id"] for field, file in case.get("datasets", {}).items()
    }
    for seed in SEEDS:
        started = time.perf_counter()
        job = api.fit(dataset, case["model"] | others, sampler={"seed": seed})
        wall_s = time.perf_counter() - started
        found = api.get(f"/v1/jobs/{job['id']}/diagnostics").json()
        ess = {"ess": found["min_ess_bulk"], "tail_ess": found["min_ess_tail"]}
        runs.append({"wall_s": wall_s, **ess, **job["timings"]})
    median = {name: statistics.median(run.get(name, 0) for run in runs) for name in runs[0]}
    return Run(median["wall_s"], median["sampling_cpu_s"], median["ess"]), median


def run_peer(command, patience_s, compile_s=0):
    """The peer prints "started" when its clock starts, and its figures when it has finished."""
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as peer:
        try:
            assert "started\n" in peer.stdout, f"{command} did not start"
            peer.wait(patience_s)
            return Run(**json.loads(peer.stdout.readlines()[-1]))
        except subprocess.TimeoutExpired:
            # Counts only one busy core, and none while it may have been compiling.
            return Run(patience_s, max(patience_s - compile_s, 1), MOST_ESS, is_bound=True)
        finally:
            if peer.poll() is None:
                # cmdstanr starts each chain in a session of its own, where it would slow the next cases.
                for process in (own := psutil.Process(peer.pid), *own.children(recursive=True)):
                    with suppress(psutil.NoSuchProcess):
                        process.kill()


def run_brms(prefix, case, patience_s):
    activated = ["micromamba", "run", "--prefix", prefix]
    arguments = [json.dumps(case), SHARED / "data" / case["data"], str(core_count())]
    return run_peer([*activated, "Rscript", HERE / "brms.R", *arguments], patience_s, compile_s=120)


def run_nutpie(python, name, case, patience_s):
    command = [python, HERE / "nutpie_models.py", name, SHARED / "data" / case["data"]]
    runs = {
        how: run_peer([*command, how, str(core_count())], patience_s) for how in ("centred", "non-centred")
    }
    print(name, runs, flush=True)
    return max(runs.values(), key=lambda run: run.efficiency)


def ratio(value, peer):
    return f"{'over ' if peer.is_bound else ''}{value:,.{int(value < 10)}f}×"


def print_tables(ours, stages, brms, nutpie, grouped):
    print("\n| Case | Wall s | brms wall s | Less time | ESS per CPU s | Against brms | Against nutpie |")
    print("|---" * 7 + "|")
    sooner, faster = {}, {}
    for name, run in ours.items():
        cells = [name, f"{run.wall_s:.3f}", "", "", f"{run.efficiency:,.0f}", "", ""]
        if peer := brms.get(name):
            sooner[name], faster[name] = peer.wall_s / run.wall_s, run.efficiency / peer.efficiency
            cells[2:4] = f"{'over ' if peer.is_bound else ''}{peer.wall_s:.0f}", ratio(sooner[name], peer)
            cells[5] = ratio(faster[name], peer)
        if peer := nutpie.get(name):
            cells[6] = ratio(run.efficiency / peer.efficiency, peer)
        print("|", " | ".join(cells), "|")
    if sooner:
        print(f"\nGeometric mean of the wall times' ratios: {statistics.geometric_mean(sooner.values()):.0f}")
    if with_groups := [value for name, value in faster.items() if name in grouped]:
        print(f"Of ESS per CPU second, with group terms: {statistics.geometric_mean(with_groups):.0f}")
    print_stages(stages)


def print_stages(stages):
    print(
        "\n| Case |",
        " | ".join(stage.removesuffix("_s") for stage in STAGES),
        "| queue, store, HTTP and waits |",
    )
    print("|---" * (len(STAGES) + 2) + "|")
    for name, timings in stages.items():
        seconds = [timings.get(stage, 0) for stage in STAGES]
        print(
            "|", name, "|", " | ".join(f"{s:.2f}" for s in [*seconds, timings["wall_s"] - sum(seconds)]), "|"
        )


def main():
    cases = json.loads((SHARED / "reference/cases.json").read_text())
    # The rest of these have terms that brms lacks.
    more = json.loads((SHARED / "reference/more_cases.json").read_text())
    cases |= {name: case for name, case in more.items() if "stan" not in case}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(cases))
    parser.add_argument("--brms", help="the prefix of a conda environment with brms and cmdstanr")
    parser.add_argument("--nutpie", help="a Python that has PyMC and nutpie")
    parser.add_argument("--patience", type=float, help="stop a peer after this long, and report a bound")
    options = parser.parse_args()
    ours, stages, brms, nutpie = {}, {}, {}, {}
    with tempfile.TemporaryDirectory() as folder, started_service(Path(folder, "data")) as service:
        for name in options.cases:
            with service.client() as api:
                ours[name], stages[name] = run_riskfit(api, cases[name])
            if options.brms:
                brms[name] = run_brms(options.brms, cases[name], options.patience)
            if options.nutpie and name in NUTPIE_CASES:
                nutpie[name] = run_nutpie(options.nutpie, name, cases[name], options.patience)
            print(name, ours[name], brms.get(name, ""), flush=True)
    grouped = {name for name, case in cases.items() if "|" in case["model"]["formula"].partition("~")[2]}
    print_tables(ours, stages, brms, nutpie, grouped)


if __name__ == "__main__":
    main()
