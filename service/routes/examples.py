"""Invented datasets to try the service on."""

from fastapi import APIRouter, Response
from pydantic import Field

from riskfit.errors import suggestion
from riskfit.examples import EXAMPLES
from riskfit.records import Record
from service.api.creation import Creator, save_dataset
from service.api.errors import ProblemError
from service.api.openapi import example
from service.api.uploads import SAMPLE_DATASET
from service.store.records import Dataset

router = APIRouter(prefix="/examples", tags=["datasets"])


class ListedExample(Record):
    name: str
    about: str
    formula: str = Field(description="With `family`, the regression that generated it.")
    family: str
    truth: dict[str, float] = Field(description="That model's parameters.")


class Examples(Record):
    data: list[ListedExample]
    next: None = None


_EXAMPLES = Examples(
    data=[
        ListedExample(name=name, about=each.about, formula=each.formula, family=each.family, truth=each.truth)
        for name, each in EXAMPLES.items()
    ]
)


@router.get("", responses=example({"data": [_EXAMPLES.data[0].model_dump()], "next": None}))
async def list_examples() -> Examples:
    """Each is drawn from a stated model, so the truth is known."""
    return _EXAMPLES


@router.post("/{name}", status_code=201, responses=example(SAMPLE_DATASET, 201))
def load_example(creator: Creator, name: str, response: Response) -> Dataset:
    """Stores an example as a dataset of the caller's."""
    if name not in EXAMPLES:
        raise ProblemError(
            404, "not_found", f"There is no example '{name[:80]}'.{suggestion(name, EXAMPLES)}"
        )
    dataset = save_dataset(creator, EXAMPLES[name].table(), f"{name} (example)", [])
    response.headers["Location"] = f"/v1/datasets/{dataset.id}"
    return dataset
