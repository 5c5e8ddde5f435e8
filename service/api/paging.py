"""Paging, on request, of the long list in an answer that is otherwise given whole.

@router.get("/jobs/{job_id}/summary", response_model=paged(Summary))
def get_summary(job: ..., page: Annotated[Paging, paging("parameters")]) -> Response:
    return answer(job, read_summary(job.results), page)
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any

from fastapi import Depends, Query
from pydantic import Field

from service.api.dependencies import After
from service.store.pages import page_start

NextPage = Annotated[
    str | None, Field(description="With `limit`: send it as `after` for the next page. Null on the last.")
]


@dataclass(frozen=True)
class Paging:
    fields: tuple[str, ...] = ()  # the first of these that an answer has is paged
    start: int = 0
    limit: int | None = None

    @property
    def is_asked(self) -> bool:
        return self.limit is not None or self.start > 0

    def of(self, content: Mapping[str, Any]) -> Mapping[str, Any]:
        """Cuts the list, which may be a data frame, and adds `next`. Every page has all the other fields."""
        if not self.is_asked:
            return content
        name = next((name for name in self.fields if content.get(name) is not None), None)
        if name is None:
            return {**content, "next": None}
        count = len(content[name])
        start = min(self.start, count)
        end = count if self.limit is None else min(start + self.limit, count)
        return {**content, name: content[name][start:end], "next": str(end) if end < count else None}


WHOLE = Paging()


def paging(*fields: str) -> Any:
    """A dependency that gives a route the query parameters `limit` and `after`."""
    about = f"The most items of {' or '.join(f'`{name}`' for name in fields)} to give. By default all."

    async def dependency(
        limit: Annotated[int | None, Query(ge=1, description=about)] = None, after: After = None
    ) -> Paging:
        return Paging(fields, page_start(after), limit)

    return Depends(dependency)


DataPaging = Annotated[Paging, paging("data")]
