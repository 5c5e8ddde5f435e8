"""What a statistician does with two fits. It runs in an environment of its own, and prints what it found."""

import json
import sys
from pathlib import Path

import arviz as az

from riskfit_client import Client

GROUPS = ["log_likelihood", "posterior_predictive"]
IS_OLD = az.__version__.startswith("0.")


def study(fits):
    first = next(iter(fits.values()))
    summary, loo = az.summary(first, round_to="none"), az.loo(first)
    if IS_OLD:
        compared, axes = az.compare(fits), az.plot_ppc(first, num_pp_samples=20)
    else:
        compared = az.compare(fits, round_to="none")
        axes = az.plot_ppc_dist(first, num_samples=20, backend="matplotlib").viz["figure"].item().axes[0]
    return {
        "means": summary["mean"].to_dict(),
        "elpd": float(loo.elpd_loo if IS_OLD else loo.elpd),
        "ranking": list(compared.index),
        "difference": abs(float(compared["elpd_diff"].iloc[1])),
        "lines": len(axes.lines),
    }


with Client() as riskfit:
    jobs = [riskfit.job(each) for each in sys.argv[1:]]
    for job in jobs:
        Path(f"{job.id}.nc").write_bytes(job.draws("netcdf", include=GROUPS))
    found = {
        "file": study({job.id: az.from_netcdf(f"{job.id}.nc") for job in jobs}),
        "client": study({job.id: job.to_arviz(include=GROUPS) for job in jobs}),
    }
print(json.dumps({"version": az.__version__, **found}))
