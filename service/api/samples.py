"""The sample datasets, jobs and answers that several routes show in the OpenAPI document."""

from typing import Any

JOB_ID = "job_5f2c9a7e41b08d36c1e7a940"
DATASET_ID = "ds_8b1d03f6a92c47e5d0b3c718"
MODEL = {"kind": "regression", "formula": "crashes ~ lit + (1 | region)", "family": "poisson"}
SAMPLER = {"seed": 7, "chains": 4, "draws": 1000}
INPUTS = [{"name": "region", "type": "text", "levels": ["North", "South"]}]

SAMPLE_ROWS = [
    {"region": "North", "year": 2024, "crashes": 3},
    {"region": "South", "year": 2024, "crashes": 7},
]
SAMPLE_DATASET: dict[str, Any] = {
    "id": DATASET_ID,
    "name": "crashes.csv",
    "rows": 2,
    "columns": [
        {"name": "region", "type": "text", "missing": 0},
        {"name": "year", "type": "integer", "missing": 0},
        {"name": "crashes", "type": "integer", "missing": 0},
    ],
    "notes": ["Skipped 1 line above the header in line 2: 'Crashes by region'."],
    "bytes": 1104,
    "created_at": "2026-03-02T09:30:00Z",
}

_RIVAL = "job_c41e07b95a2d86f3190b7e52"
_SOUND = {"high_k": 0, "reliable": True}
COMPARISON = {
    "data": [
        {"job": JOB_ID, "elpd": -812.4, "se": 17.9, "elpd_diff": 0, "se_diff": 0, "weight": 0.96, **_SOUND},
        {
            "job": _RIVAL,
            "elpd": -851.0,
            "se": 22.3,
            "elpd_diff": -38.6,
            "se_diff": 9.1,
            "weight": 0.04,
            **_SOUND,
        },
    ],
    "best": JOB_ID,
    "verdict": f"{JOB_ID} predicts new observations best: it leads the next, {_RIVAL}, by 38.6 with a "
    "standard error of 9.1.",
}

_WEIGHTS = {"pareto_k": 0.02, "effective_share": 0.999, "reliable": True}
_PARAMETER = {"name": "b_lit", "class": "b", "mean": -0.41, "sd": 0.08, "prior": 0.004, "likelihood": 0.09}
SENSITIVITY = {
    "threshold": 0.05,
    "reliable": True,
    "prior_weights": _WEIGHTS,
    "likelihood_weights": _WEIGHTS,
    "parent": None,
    "parameters": [_PARAMETER | {"diagnosis": None, "shift": None}],
    "findings": [],
}


def sample_job(status: str = "queued") -> dict[str, Any]:
    return {
        "id": JOB_ID,
        "kind": "regression",
        "status": status,
        "name": "Night crashes",
        "metadata": {"team": "roads"},
        "dataset": DATASET_ID,
        "parent": None,
        "study": None,
        "model": MODEL,
        "model_as_submitted": MODEL,
        "sampler": SAMPLER,
        "inputs": INPUTS,
        "progress": {"stage": "queued", "fraction": 0.0},
        "error": None,
        "attempts": 0,
        "timings": {},
        "versions": None,
        "links": {"self": f"/v1/jobs/{JOB_ID}", "events": f"/v1/jobs/{JOB_ID}/events"},
        "created_at": "2026-03-02T09:30:00Z",
        "started_at": None,
        "finished_at": None,
    }
