"""What holds for every route in OpenAPI, including those added later."""

import os
import re

import httpx
import psycopg
import pytest
import schemathesis
from hypothesis import HealthCheck, Phase, given, seed, settings
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi.checks import (
    content_type_conformance,
    response_schema_conformance,
    status_code_conformance,
)

from service.store.schema import metadata
from tests.walking import (
    BEFORE_AFTER,
    CHANGE_POINT,
    CLASSIFIER,
    REGRESSION,
    STUDY,
    TIME_SERIES,
    Owner,
    routes_in,
    validator_of,
)

# Set it to 200 or so for a longer search than the suite has time for.
FUZZ_EXAMPLES = int(os.environ.get("FUZZ_EXAMPLES", 5))


@pytest.fixture(scope="module")
def document(api):
    return api.get("/openapi.json").json()


@pytest.fixture(scope="module")
def routes(document):
    return routes_in(document)


@pytest.fixture(scope="module")
def guarded(routes):
    assert {route.path for route in routes if not route.path.startswith("/v1/")} == {
        "/healthz",
        "/readyz",
        "/metrics",
    }
    return [route for route in routes if route.path.startswith("/v1/")]


@pytest.fixture(scope="module")
def owner(service):
    owner = Owner(service, "walker", [REGRESSION, CLASSIFIER, CHANGE_POINT, BEFORE_AFTER, STUDY, TIME_SERIES])
    folds = {"kind": "cross_validation", "parent": owner.jobs[0]["id"], "folds": 2, "max_refits": 0}
    owner.jobs.append(owner.client.fit(owner.dataset, folds))
    yield owner
    owner.client.delete(f"/v1/datasets/{owner.dataset}", params={"cascade": True})
    owner.client.close()


@pytest.fixture(scope="module")
def stranger(service):
    stranger = Owner(service, "stranger", [REGRESSION])
    yield stranger
    stranger.client.close()


def test_no_key_is_a_401(guarded, service):
    with httpx.Client(base_url=service.url, trust_env=False) as anonymous:
        assert {route.name for route in guarded if route.send(anonymous, {}).status_code != 401} == set()


def test_another_projects_id_is_the_same_404_as_one_that_never_was(guarded, owner, stranger):
    tried = [(route, field) for route in guarded for field in route.id_fields()]
    assert len(tried) > 30
    for route, field in tried:
        theirs = stranger.ids(route)[field]
        unknown = theirs[:-6] + "000000"
        foreign, absent = (
            route.send(owner.client, owner.ids(route) | {field: id}) for id in (theirs, unknown)
        )
        assert foreign.status_code == 404, f"Has BODIES a {{{field}}} for {route.name}? {foreign.text}"
        assert theirs in foreign.json()["detail"], (route.name, field)
        assert foreign.text.replace(theirs, unknown) == absent.text


def test_no_list_shows_another_projects_things(guarded, service, owner):
    owner.client.put("/v1/aliases/listed", json={"job": owner.jobs[0]["id"]})
    with service.client(service.new_key("newcomer")) as newcomer:
        for route in guarded:
            if route.method == "GET" and "{" not in route.path:
                assert not re.search(r"(job|ds)_[0-9a-f]{24}", route.send(newcomer, {}).text), route.name


@pytest.mark.parametrize("is_token", [False, True])
def test_a_read_only_key_or_token_may_ask_anything_and_changes_nothing(guarded, service, owner, is_token):
    def everything():
        with psycopg.connect(service.database_url) as connection:
            tables = [name for name, table in metadata.tables.items() if "project" in table.c]
            found = [
                connection.execute(f"SELECT * FROM {name} WHERE project = %s", [owner.name])
                for name in tables
            ]
            return [sorted(map(repr, rows)) for rows in found]

    token = owner.client.post("/v1/tokens", json={"scope": "project"}).json()["token"]
    with service.client(token if is_token else service.new_key(owner.name, read_only=True)) as reader:
        before = everything()
        answers = {route.name: (route, route.send(reader, owner.ids(route)).status_code) for route in guarded}
    assert everything() == before
    for route, status in answers.values():
        creates = {"200", "204"}.isdisjoint(route.operation["responses"])
        writes = creates or route.method in ("PUT", "PATCH", "DELETE") or route.name == "cancel_job"
        assert (status == 403) == writes, (route.name, status)
        assert ({"token": []} in route.operation["security"]) != writes, route.name
    assert [answers[name][1] for name in ("predict", "validate_job", "get_summary")] == [200] * 3


def test_every_link_of_a_job_answers_as_its_schema_says(guarded, document, owner, subtests):
    for route in guarded:
        for job in owner.jobs:
            if route.link in job["links"] and "200" in route.operation["responses"]:
                with subtests.test(route.name, kind=job["model"]["kind"]):
                    response = route.send(owner.client, owner.ids(route, job))
                    assert response.status_code == 200, response.text
                    if response.headers["content-type"] == "application/json":
                        content = route.operation["responses"]["200"]["content"]["application/json"]
                        validator_of(content, document).validate(response.json())


def test_the_pages_of_any_answer_make_up_the_whole(guarded, owner, subtests):
    def is_paged_on_request(route):
        asked = {each["name"]: each for each in route.operation.get("parameters", ())}
        return "after" in asked and "default" not in asked["limit"]["schema"]

    of_other_jobs = ("get_result", "get_pooled")
    paged = [route for route in guarded if is_paged_on_request(route) and route.name not in of_other_jobs]
    assert len(paged) >= 15
    for route in paged:
        with subtests.test(route.name):
            asked = {"pointwise": True} if route.name == "get_loo" else {}
            whole = route.send(owner.client, owner.ids(route), **asked).raise_for_status().json()
            first = route.send(owner.client, owner.ids(route), limit=1, **asked).json()
            rest = route.send(owner.client, owner.ids(route), limit=10**6, after=1, **asked).json()
            lists = [name for name in whole if name != "next" and rest[name] != whole[name]]
            assert len(lists) <= 1
            for name in lists:
                assert (first[name], rest[name]) == (whole[name][:1], whole[name][1:])
                assert first["next"] == ("1" if rest[name] else None)
            assert rest["next"] is None
            assert lists or route.name == "estimate_effects"


def test_every_creating_call_takes_an_idempotency_key(guarded):
    for route in guarded:
        if {"201", "202"} & route.operation["responses"].keys():
            assert "Idempotency-Key" in [each["name"] for each in route.operation["parameters"]], route.name


def test_every_route_has_its_own_operation_id_a_typed_response_and_an_example_that_fits(routes, document):
    assert len({route.name for route in routes}) == len(routes)
    misfits = []
    for route in routes:
        status = min(route.operation["responses"])
        if status == "204":
            continue
        contents = route.operation["responses"][status]["content"]
        assert any("example" in content for content in contents.values()), route.name
        for content in contents.values():
            if "example" in content:
                assert content["schema"], route.name
                errors = validator_of(content, document).iter_errors(content["example"])
                misfits += [(route.name, error.message[:200]) for error in errors]
    assert not misfits, misfits


def fuzz(route, operation, owner):
    checks = [
        not_a_server_error,
        status_code_conformance,
        content_type_conformance,
        response_schema_conformance,
    ]

    ids = owner.ids(route)

    @seed(1)
    @settings(
        max_examples=FUZZ_EXAMPLES,
        deadline=None,
        database=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    @given(
        operation.as_strategy() | operation.as_strategy(generation_mode=schemathesis.GenerationMode.NEGATIVE)
    )
    def send(case):
        # Real IDs get a request past the 404, except where that would delete what the rest need.
        for part in (case.path_parameters, case.query, case.body) if route.method != "DELETE" else ():
            if isinstance(part, dict):
                part.update({field: id for field, id in ids.items() if field in part})
        if route.at_once:
            case.query = route.at_once
        response = case.call(
            base_url=str(owner.client.base_url), headers={"Authorization": f"Bearer {owner.key}"}
        )
        # uvicorn refuses so long a URL by itself, in plain text.
        if len(response.request.url) < 2**16:
            case.validate_response(response, checks=checks)

    send()


def test_generated_requests_find_no_5xx_and_no_answer_that_breaks_the_schema(
    guarded, document, owner, subtests
):
    schema = schemathesis.openapi.from_dict(document)
    for route in guarded:
        with subtests.test(route.name):
            fuzz(route, schema[route.path][route.method], owner)
