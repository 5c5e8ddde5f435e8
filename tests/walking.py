"""A valid request for any route in OpenAPI, and a project with things to ask it about."""

import json
import re
from dataclasses import dataclass

import numpy as np
from jsonschema_rs import Draft202012Validator

# Every name under which a request holds an ID, and what it is the ID of.
ID_FIELDS = {
    "job": "job",
    "jobs": "job",
    "job_id": "job",
    "parent": "job",
    "dataset": "dataset",
    "dataset_id": "dataset",
}
# Records that carry their own figures, so that their `job` is a label which is never looked up.
ONLY_LABELLED = ("Baseline", "Baseline-Input")
REGRESSION = {"formula": "crashes ~ x + (1 | site)", "family": "poisson"}
CHANGE_POINT = {"kind": "change_point", "time": "x", "count": "crashes", "family": "poisson", "changes": 1}
BEFORE_AFTER = {"kind": "before_after", "formula": "crashes ~ 1", "family": "poisson"}
BEFORE_AFTER |= {name: name for name in ("site", "time", "treated")}
TIME_SERIES = {"kind": "time_series", "time": "period", "count": "crashes", "intervention": 60}
STUDY = {"kind": "study", "outcome": "crashes", "predictors": ["x"]}
# Names of the owner's columns, without which a question would be refused before it was worked out.
COLUMNS = {"group": "site", "variable": "x"}
CLASSIFIER = {"kind": "classifier", "target": "fatal", "features": ["x"], "algorithm": "logistic"}
JOB = {"dataset": "{dataset}", "model": {"kind": "prediction", "parent": "{parent}"}}
HFACS = {"mapping": {"fatal": "decision_errors"}, "outcome": "fatal"}
FLAGS = {"factors": ["fatal", "treated"]}
RATES = {"events": "crashes", "exposure": "days"}
HAZARDS = {"hazards": [{"name": "a", "severity": "C", "job": "{job}", "row": {"x": 1}}]}
# A valid body for each operation that needs one and whose example will not do. `{name}` stands for an ID.
BODIES = {
    "create_job": JOB,
    "validate_job": JOB,
    "refit_job": {"dataset": "{dataset}"},
    "rename_job": {"name": "a"},
    "rename_dataset": {"name": "a"},
    "put_alias": {"job": "{job}"},
    "create_token": {"job": "{job}"},
    "predict": {"dataset": "{dataset}"},
    "query_rows": {"dataset": "{dataset}"},
    "derive_dataset": {"steps": [{"op": "join", "dataset": "{dataset}", "on": ["x"]}]},
    "get_co_occurrence": FLAGS,
    "plot_co_occurrence": FLAGS,
    "get_rates": RATES,
    "plot_rates": RATES,
    "weigh_hypotheses": {"hypotheses": ["b_x > 0"]},
    "estimate_effects": {"variable": "x", "from": 0, "to": 1},
    "trace_curves": {"variable": "x"},
    "report_dataset_hfacs": HFACS,
    "report_job_hfacs": HFACS,
    "place_on_risk_matrix": HAZARDS,
    "plot_risk_matrix": HAZARDS,
}


@dataclass(frozen=True)
class Route:
    method: str
    path: str
    operation: dict
    schemas: dict

    @property
    def name(self):
        return self.operation["operationId"]

    @property
    def link(self):
        return self.path.partition("{job_id}/")[2].partition("/")[0]

    @property
    def at_once(self):
        """What keeps a stream with no end of its own from staying open."""
        return {"wait": 0} if self.name == "stream_project_events" else {}

    def resolved(self, schema):
        return self.schemas[schema["$ref"].rpartition("/")[2]] if "$ref" in schema else schema

    def _body_fields(self, node, seen):
        if isinstance(node, dict):
            if "$ref" in node and node["$ref"] not in seen:
                seen.add(node["$ref"])
                yield from self._body_fields(self.resolved(node), seen)
            yield from node.get("properties", ())
        for child in node.values() if isinstance(node, dict) else node if isinstance(node, list) else ():
            yield from self._body_fields(child, seen)

    def id_fields(self):
        parameters = [parameter["name"] for parameter in self.operation.get("parameters", ())]
        seen = {f"#/components/schemas/{name}" for name in ONLY_LABELLED}
        return ID_FIELDS.keys() & {*parameters, *self._body_fields(self.operation.get("requestBody"), seen)}

    def send(self, client, ids, **params):
        def filled(template):
            return re.sub(r"\{(\w+)\}", lambda found: ids.get(found[1], "live"), template)

        content = self.operation.get("requestBody", {}).get("content", {}).get("application/json", {})
        examples = content.get("schema", {}).get("examples") or self.resolved(content.get("schema", {})).get(
            "examples"
        )
        body = BODIES.get(self.name) or content.get("example") or (examples or [{}])[0]
        query = [each["name"] for each in self.operation.get("parameters", ()) if each["in"] == "query"]
        return client.request(
            self.method,
            filled(self.path),
            params={name: ids[name] for name in query if name in ids} | self.at_once | params,
            json=json.loads(filled(json.dumps(body))) if content else None,
        )


def routes_in(document):
    return [
        Route(method.upper(), path, operation, document["components"]["schemas"])
        for path, operations in document["paths"].items()
        for method, operation in operations.items()
    ]


def validator_of(content, document):
    return Draft202012Validator(content["schema"] | {"components": document["components"]})


class Owner:
    """A project with a dataset and a job of each of the main kinds."""

    def __init__(self, service, name, models):
        self.name, self.key = name, service.new_key(name)
        self.client = service.client(self.key)
        x, noise = np.random.default_rng(1).normal(size=(2, 80))
        counts = np.random.default_rng(2).poisson(np.exp(1 + x / 2))
        self.rows = [
            {"x": a, "fatal": int(a + b > 0), "crashes": int(count), "days": 7, "period": row}
            | {"site": f"S{row % 20}", "time": row // 20, "treated": int(row >= 40 and row % 20 < 5)}
            for row, (a, b, count) in enumerate(zip(x.tolist(), noise, counts, strict=True))
        ]
        self.dataset = self.client.upload(self.rows)["id"]
        self.jobs = [self.client.fit(self.dataset, model) for model in models]

    def ids(self, route, job=None):
        job = job or next((job for job in self.jobs if route.link in job["links"]), self.jobs[0])
        ids = {field: self.dataset if noun == "dataset" else job["id"] for field, noun in ID_FIELDS.items()}
        if route.name == "get_plot":
            return ids | {"name": self.client.get(job["links"]["plots"]).json()["data"][0]["name"]}
        return ids | COLUMNS | ({"group": "area"} if job["kind"] == "map" else {})
