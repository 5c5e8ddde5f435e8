"""What a reader should know about a result, in plain words."""

from collections.abc import Iterable
from typing import Any, Literal

from pydantic import Field

from riskfit.codes import FindingCode
from riskfit.records import Record


class Finding(Record):
    code: FindingCode = Field(description="For programs to tell findings apart.")
    severity: Literal["info", "warning", "critical"] = Field(
        description="`critical` means that the answer should not be used as it is."
    )
    detail: str = Field(description="What was found, in plain words.")
    advice: str = Field(description="What to do about it.")
    next_model: dict[str, Any] | None = Field(None, description="A model spec to try next, ready to post.")


def gravest_first(findings: Iterable[Finding]) -> list[Finding]:
    return sorted(findings, key=lambda finding: ("critical", "warning", "info").index(finding.severity))
