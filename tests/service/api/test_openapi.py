"""What a reader of the reference, and a generator of clients, need from the OpenAPI document."""

from collections import Counter

import pytest

from riskfit.model.families import FAMILIES


@pytest.fixture(scope="module")
def document(api):
    return api.get("/openapi.json").json()


def test_no_two_records_share_a_name_or_a_title(document):
    """Records that clash are keyed by their module paths, and a generated client drops all but one."""
    schemas = document["components"]["schemas"]
    assert [name for name in schemas if "riskfit__" in name or "service__" in name or "-" in name] == []
    titles = Counter(each.get("title", name) for name, each in schemas.items())
    assert [title for title, count in titles.items() if count > 1] == []


def test_the_reference_opens_with_upload_create_wait_and_read(document):
    first = document["tags"][0]["name"]
    operations = [each for path in document["paths"].values() for each in path.values()]
    shown = [each["operationId"] for each in operations if first in each["tags"]]
    assert shown == ["create_dataset", "create_job", "get_job", "get_summary"]


def described_things(node, place=""):
    """Gives each operation, parameter and field in a part of the document, with its place."""
    if isinstance(node, list):
        for each in node:
            yield from described_things(each, place)
    if not isinstance(node, dict):
        return
    if "operationId" in node:
        yield (place := node["operationId"]), node
        yield from ((f"{place}: {each['name']}", each) for each in node.get("parameters", ()))
    yield from ((f"{place}.{name}", each) for name, each in node.get("properties", {}).items())
    for name, each in node.items():
        if name == "properties":
            yield from described_things(list(each.values()), place)
        elif name not in ("example", "examples", "default"):
            yield from described_things(each, place or name)


def test_every_route_parameter_and_field_has_a_description(document):
    things = list(
        described_things([document["paths"], document["webhooks"], document["components"]["schemas"]])
    )
    assert len(things) > 1500
    assert [place for place, each in things if not each.get("description")] == []


def test_families_and_codes_are_enumerations(document):
    def listed(record, field):
        reference = document["components"]["schemas"][record]["properties"][field]["$ref"]
        return document["components"]["schemas"][reference.rpartition("/")[2]]["enum"]

    assert listed("RegressionSpec", "family") == list(FAMILIES)
    assert "overdispersion" in listed("Finding", "code")
    assert {"not_found", "not_converged"} <= set(listed("Problem", "code")) == set(listed("Failure", "code"))
