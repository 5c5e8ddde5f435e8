"""What a reader of the reference, and a generator of clients, need from the OpenAPI document."""

from collections import Counter

import pytest


@pytest.fixture(scope="module")
def document(deployment):
    return deployment.project().get("/openapi.json").json()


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
