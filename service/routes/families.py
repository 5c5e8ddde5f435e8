"""The response distributions that a regression can have."""

from fastapi import APIRouter
from pydantic import Field

from riskfit.model.families import FAMILIES
from riskfit.model.families.family import Family, Support
from riskfit.records import Record
from service.api.openapi import example

router = APIRouter(tags=["reference"])


class FamilyParameter(Record):
    name: str
    link: str = Field(description="The scale on which its formula, if it is given one, is linear.")
    default_prior: str | None = Field(description="Null where the default scales with the data.")
    takes_formula: bool = Field(description="Whether it may be a key of `parameter_formulas`.")


class FamilyDescription(Record):
    name: str
    description: str
    support: Support = Field(description="What the response holds. `successes` needs `trials()`.")
    discrete: bool = Field(description="A discrete family cannot be compared with a continuous one.")
    links: list[str] = Field(description="The default first.")
    parameters: list[FamilyParameter] = Field(description="Those beside the mean.")


class Families(Record):
    data: list[FamilyDescription]
    next: None = None


def _described(family: Family) -> FamilyDescription:
    return FamilyDescription(
        name=family.name,
        description=family.description,
        support=family.support,
        discrete=family.is_discrete,
        links=list(family.links),
        parameters=[FamilyParameter.model_validate(extra, from_attributes=True) for extra in family.extras],
    )


@router.get("/families", responses=example(Families(data=[_described(FAMILIES["negbinomial"])]).model_dump()))
async def list_families() -> Families:
    """Every family, with its links and its parameters."""
    return Families(data=[_described(family) for family in FAMILIES.values()])
