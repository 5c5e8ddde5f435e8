"""A question put to a finished job: answered at once where it is small, and as a job of its own where not.

To add one, write a module in `riskfit/kinds/` whose `KIND` is `question(...)`, and a route that calls
`service.api.answers.ask`.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

import polars as pl
from pydantic import Field

from riskfit.jobs import Kind, Parent, Resolved, Result, Task
from riskfit.posterior.chunks import reporting
from riskfit.records import Record, Request

# Rows × draws. A larger question becomes a job.
MOST_CELLS_AT_ONCE = 20_000_000


class QuestionSpec(Request):
    """A question's spec adds `kind` and its options."""

    parent: str = Field(description="The job that is asked.")


Spec = TypeVar("Spec", bound=QuestionSpec)


@dataclass(frozen=True, kw_only=True)
class Question(Kind[Spec]):
    answer: Callable[[Parent, pl.DataFrame, Spec], Record]
    records: Callable[[], Sequence[type[Record]]]
    cells: Callable[[Parent, pl.DataFrame, Spec], int]


def rows_by_draws(parent: Parent, table: pl.DataFrame, spec: QuestionSpec) -> int:
    return table.height * parent.sampler.chains * parent.sampler.draws


def _parent(task: Task[Spec]) -> Parent:
    assert task.parent is not None
    return task.parent


def question(
    spec: type[Spec],
    answer: Callable[[Parent, pl.DataFrame, Spec], Record],
    records: Callable[[], Sequence[type[Record]]],
    check: Callable[[Parent, pl.DataFrame, Spec], object],
    cells: Callable[[Parent, pl.DataFrame, Spec], int] = rows_by_draws,
) -> Question[Spec]:
    """`answer` gives one of `records`; built on `map_pieces`, it reports progress and can be cancelled.

    `check` raises the InputError that `answer` would, without the work. `cells` is the size of the work.
    """

    def resolve(task: Task[Spec]) -> Resolved[Spec]:
        check(_parent(task), task.table, task.spec)
        return Resolved(task.spec)

    def run(task: Task[Spec]) -> Result:
        parent = _parent(task)
        with reporting(task.progress, "answering", 0, 1):
            record = answer(parent, task.table, task.spec)
        return Result({"result": {"job": parent.id, **record.model_dump(mode="json")}})

    name = spec.model_fields["kind"].default
    return Question(
        name, spec, resolve, run, ("result", "report"), answer=answer, records=records, cells=cells
    )
