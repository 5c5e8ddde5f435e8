"""A small job of every kind, and a fingerprint of what a job stored, for the fault benchmark."""

import hashlib
import json
import re
from dataclasses import dataclass

from harness.programs import DATA, example_code
from riskfit.analyses import all_kinds
from riskfit.examples import EXAMPLES
from service.store.blobs import unpack_document, unpack_frame

TABLES = {
    "sites": EXAMPLES["crashes"].table().head(64),
    "years": EXAMPLES["yearly"].table().tail(24),
    "years with a change": EXAMPLES["yearly"].table()[20:34],
    "occurrences": EXAMPLES["occurrences"].table().head(300),
    "sea": EXAMPLES["sea"].table().filter(accidents=1),
}
SAMPLER = {"chains": 2, "draws": 500}


@dataclass(frozen=True)
class Case:
    table: str
    model: dict
    parent: str | None = None  # the kind of job that it starts from


RATE = "crashes ~ treated + offset(log(traffic)) + (1 | site)"
SERIES = {"time": "year", "count": "accidents", "exposure": "flights"}
PANEL = {"formula": "crashes ~ offset(log(traffic))", "site": "site", "time": "year", "treated": "treated"}
LABELLED = {"target": "fatal", "features": ["skill_error", "violation"], "algorithm": "logistic"}
CASES = {
    "regression": Case("sites", {"formula": RATE, "family": "poisson"}),
    "study": Case("years", {"outcome": "accidents", "exposure": "flights", "predictors": ["new_rules"]}),
    "before_after": Case("sites", PANEL | {"family": "poisson", "drift": False}),
    "change_point": Case("years", SERIES | {"family": "poisson"}),
    "time_series": Case("years", {"time": "year", "count": "accidents"}),
    "map": Case("sea", {"latitude": "band", "longitude": "cell", "cell_size": 2}),
    "classifier": Case("occurrences", LABELLED),
    "active_learning": Case("occurrences", LABELLED | {"rounds": 3, "repeats": 2, "initial_share": 0.2}),
    "cross_validation": Case("sites", {"folds": 2}, "regression"),
    "checks": Case("sites", {}, "regression"),
    "sensitivity": Case("sites", {}, "regression"),
    "prediction": Case("sites", {}, "regression"),
    "effects": Case("sites", {"variable": "treated", "from": False, "to": True}, "regression"),
    "curves": Case("sites", {"variable": "traffic", "points": 5}, "regression"),
    "groups": Case("sites", {"group": "site"}, "regression"),
    "screening": Case("sites", {}, "regression"),
    "residuals": Case("sites", {}, "regression"),
    "forecast": Case("years", {"horizon": 2}, "time_series"),
    "queries": Case("occurrences", {}, "classifier"),
    "stan": Case("years with a change", {"data": DATA["change_point"][1]}),
    "generated_quantity": Case("years with a change", {"variable": "next_crashes"}, "stan"),
}
assert set(CASES) == set(all_kinds()), f"Give each kind a case: {set(CASES) ^ set(all_kinds())}"


class Requests:
    """Makes a project's requests for jobs, once it has stored the tables and run the parents."""

    def __init__(self, project):
        self._datasets = {name: project.store(table) for name, table in TABLES.items()}
        self._program = project.register(example_code("change_point"))
        parents = {case.parent for case in CASES.values()} - {None}
        self._parents = {kind: project.submit(self.body(kind, seed=1)) for kind in sorted(parents)}
        for job in map(project.wait, self._parents.values()):
            assert job["status"] == "succeeded", job["error"]

    def body(self, kind, seed):
        case = CASES[kind]
        model = {"kind": kind, **case.model} | ({"parent": self._parents[case.parent]} if case.parent else {})
        model |= {"program": self._program} if kind == "stan" else {}
        return {"dataset": self._datasets[case.table], "model": model, "sampler": SAMPLER | {"seed": seed}}


def _lasting(value):
    """A document without what differs between any two runs: IDs and durations."""
    if isinstance(value, dict):
        return {_lasting(name): _lasting(each) for name, each in value.items() if name != "seconds"}
    if isinstance(value, list):
        return [_lasting(each) for each in value]
    return re.sub(r"\b(job|ds|prog)_[0-9a-f]{24}", r"\1", value) if isinstance(value, str) else value


def fingerprint(deployment, job_id):
    """Digests every document and frame that the job stored, to the last bit, and those of its children."""
    digest = hashlib.sha256()
    stored = "SELECT part, name, format, data FROM results WHERE job_id = %s ORDER BY part, name, chunk"
    for part, name, blob_format, data in deployment.sql(stored, job_id):
        if part == "chunk":
            content = unpack_frame(blob_format, data).write_json()
        else:
            content = json.dumps(_lasting(json.loads(unpack_document(blob_format, data))))
        digest.update(f"{part} {name} {content}".encode())
    children = deployment.sql("SELECT id, status FROM jobs WHERE owner_id = %s", job_id)
    digest.update(
        repr(sorted((status, fingerprint(deployment, child)) for child, status in children)).encode()
    )
    return digest.hexdigest()
