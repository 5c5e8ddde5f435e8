"""What the routes share in the OpenAPI document: problems, security schemes and examples."""

from typing import Any

from fastapi import FastAPI
from fastapi.routing import iter_route_contexts

from service.api.errors import MEDIA_TYPE, Problem
from service.api.reference import put_first_calls_first
from service.store.records import Event

Responses = dict[int | str, dict[str, Any]]

_PROBLEM = {MEDIA_TYPE: {"schema": {"$ref": "#/components/schemas/Problem"}}}
PROBLEMS: Responses = {
    "4XX": {"description": "The request is at fault, and `detail` says how.", "content": _PROBLEM},
    503: {"description": "Try again after `Retry-After` seconds.", "content": _PROBLEM},
}


def example(value: Any, status: int = 200, media_type: str = "application/json") -> Responses:
    """For a route's `responses=`. Join several with `|`."""
    return {status: {"content": {media_type: {"example": value}}}}


def _secure(method: str, operation: dict[str, Any]) -> None:
    """A token does for a GET, and for a POST that only asks a question."""
    asks = method == "post" and "200" in operation["responses"] and operation["operationId"] != "cancel_job"
    operation["security"] = [{"key": []}, {"token": []}] if asks or method == "get" else [{"key": []}]


def _restore_examples(app: FastAPI, document: dict[str, Any]) -> None:
    """FastAPI drops every null from the document, and an example without its nulls breaks its schema."""
    operations = {each["operationId"]: each for path in document["paths"].values() for each in path.values()}
    for route in iter_route_contexts(app.routes):
        for status, response in getattr(route, "responses", {}).items():
            for media_type, content in response.get("content", {}).items():
                if "example" in content:
                    shown = operations[route.operation_id or route.unique_id]["responses"][str(status)]
                    shown["content"][media_type]["example"] = content["example"]


def _complete_specs(schemas: dict[str, Any]) -> None:
    specs = schemas["JobRequest"]["properties"]["model"]["oneOf"]
    # A finding is declared below the kinds of job, so its own record cannot name their specs.
    schemas["Finding"]["properties"]["next_model"]["anyOf"] = [*specs, {"type": "null"}]
    # A spec without a `kind` is a regression's, and a generated client must not take it for another.
    for name in {each["$ref"].rpartition("/")[2] for each in specs} - {"RegressionSpec"}:
        schemas[name]["required"] = list(dict.fromkeys(["kind", *schemas[name].get("required", ())]))


def complete_openapi(app: FastAPI) -> None:
    """Adds what no handler's signature shows: keys, tokens, problems and events."""
    generate = app.openapi

    def openapi() -> dict[str, Any]:
        document = generate()
        components = document["components"]
        if "securitySchemes" not in components:
            for record in (Problem, Event):
                schema = record.model_json_schema(ref_template="#/components/schemas/{model}")
                components["schemas"] |= schema.pop("$defs") | {record.__name__: schema}
            _restore_examples(app, document)
            put_first_calls_first(document)
            _complete_specs(components["schemas"])
            for path, operations in document["paths"].items():
                for method, operation in operations.items() if path.startswith("/v1/") else ():
                    _secure(method, operation)
            components["securitySchemes"] = {
                "key": {"type": "http", "scheme": "bearer"},
                "token": {"type": "apiKey", "in": "query", "name": "token"},
            }
        return document

    app.openapi = openapi  # type: ignore[method-assign]
