"""What the service comes with: example datasets, and the families that a regression can have."""

from typing import Annotated

from fastapi import APIRouter, Path, Response
from pydantic import Field

from riskfit.errors import suggestion
from riskfit.examples import EXAMPLES
from riskfit.model.families import FAMILIES, FamilyName
from riskfit.model.families.family import Family, Support
from riskfit.records import Record
from service.api.computing.dispatch import light
from service.api.creation import Creator, save_dataset
from service.api.errors import ProblemError
from service.api.openapi import example
from service.api.samples import SAMPLE_DATASET
from service.store.records import Dataset

router = APIRouter()


class ListedExample(Record):
    name: str = Field(description="Its name in `POST /v1/examples/{name}`.")
    about: str = Field(description="What its rows are.")
    formula: str = Field(description="With `family`, the regression that generated it.")
    family: FamilyName = Field(description="The family that generated it.")
    truth: dict[str, float] = Field(description="That model's parameters.")


class Examples(Record):
    data: list[ListedExample] = Field(description="Every example.")
    next: None = Field(None, description="Always null, since there is one page.")


_EXAMPLES = Examples(
    data=[
        ListedExample(name=name, about=each.about, formula=each.formula, family=each.family, truth=each.truth)
        for name, each in EXAMPLES.items()
    ]
)


@router.get(
    "/examples",
    tags=["datasets"],
    responses=example({"data": [_EXAMPLES.data[0].model_dump()], "next": None}),
)
@light
async def list_examples() -> Examples:
    """Each is drawn from a stated model, so the truth is known."""
    return _EXAMPLES


@router.post("/examples/{name}", tags=["datasets"], status_code=201, responses=example(SAMPLE_DATASET, 201))
def load_example(
    creator: Creator,
    name: Annotated[str, Path(description="As `GET /v1/examples` lists it.")],
    response: Response,
) -> Dataset:
    """Stores an example as a dataset of the caller's."""
    if name not in EXAMPLES:
        raise ProblemError(
            404, "not_found", f"There is no example '{name[:80]}'.{suggestion(name, EXAMPLES)}"
        )
    creator.caller.backend.check_disk()
    dataset = save_dataset(creator, EXAMPLES[name].table(), f"{name} (example)", [])
    response.headers["Location"] = f"/v1/datasets/{dataset.id}"
    return dataset


class FamilyParameter(Record):
    name: str = Field(description="As in `priors` and the summary.")
    link: str = Field(description="The scale on which its formula, if it is given one, is linear.")
    default_prior: str | None = Field(description="Null where the default scales with the data.")
    takes_formula: bool = Field(description="Whether it may be a key of `parameter_formulas`.")


class FamilyDescription(Record):
    name: FamilyName = Field(description="What to give as `family`.")
    description: str = Field(description="The outcomes that it suits.")
    support: Support = Field(description="What the response holds. `successes` needs `trials()`.")
    discrete: bool = Field(description="A discrete family cannot be compared with a continuous one.")
    links: list[str] = Field(description="The default first.")
    parameters: list[FamilyParameter] = Field(description="Those beside the mean.")


class Families(Record):
    data: list[FamilyDescription] = Field(description="Every family.")
    next: None = Field(None, description="Always null, since there is one page.")


def _described(family: Family) -> FamilyDescription:
    return FamilyDescription(
        name=family.name,
        description=family.description,
        support=family.support,
        discrete=family.is_discrete,
        links=list(family.links),
        parameters=[FamilyParameter.model_validate(extra, from_attributes=True) for extra in family.extras],
    )


@router.get(
    "/families",
    tags=["reference"],
    responses=example(Families(data=[_described(FAMILIES["negbinomial"])]).model_dump()),
)
@light
async def list_families() -> Families:
    """Every family, with its links and its parameters."""
    return Families(data=[_described(family) for family in FAMILIES.values()])
