"""mypy holds each code that is used against the lists. This holds the lists against the source."""

import re
from pathlib import Path
from typing import get_args

import pytest

from riskfit import codes
from riskfit.findings import Finding
from riskfit.jobs import Failure

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize(
    ("kind", "retired"),
    [(codes.FindingCode, codes.RETIRED_FINDINGS), (codes.ProblemCode, codes.RETIRED_PROBLEMS)],
)
def test_a_code_is_in_use_unless_it_is_retired(kind, retired):
    files = [path for folder in ("riskfit", "service", "workers") for path in (ROOT / folder).rglob("*.py")]
    source = "".join(path.read_text() for path in files if path != ROOT / "riskfit/codes.py")
    used, listed = set(re.findall(r'"(\w+)"', source)), get_args(get_args(kind)[0])
    assert listed
    assert (set(listed) - used, set(retired) & used) == (set(), set())


def test_what_was_stored_with_a_code_that_is_not_listed_still_opens():
    failure = {"code": "from_another_release", "detail": "It happened."}
    finding = failure | {"severity": "info", "advice": "", "next_model": None}
    for record, stored in ((Failure, failure), (Finding, finding)):
        assert record.model_validate(stored).model_dump(mode="json", warnings="error") == stored
