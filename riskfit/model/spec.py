"""What a caller asks of a regression."""

from typing import Annotated, Literal

from pydantic import Field

from riskfit.errors import InputError, pointing, suggestion
from riskfit.jobs import JobSpec
from riskfit.model.families import FAMILIES, FamilyName
from riskfit.model.families.family import Family
from riskfit.model.formula.formula import parse_parameter_formula
from riskfit.model.formula.terms import Side
from riskfit.model.survey import Survey

Label = bool | int | float | str
_LogOdds = Annotated[dict[str, Annotated[float, Field(ge=-20, le=20)]], Field(max_length=50)]
MissingShift = Annotated[
    dict[str, Annotated[float, Field(ge=-1e100, le=1e100)] | _LogOdds],
    Field(
        max_length=50,
        description="By column: what to add to its imputed values or, by level, to their log odds.",
    ),
]

_OTHER_NAMES = {
    "normal": "gaussian",
    "logistic": "bernoulli",
    "ordinal": "cumulative",
    "nb": "negbinomial",
    "cmp": "com_poisson",
    "cox": "piecewise_weibull",
    "exponential": "weibull",
}


class RegressionSpec(JobSpec):
    kind: Literal["regression"] = Field(
        "regression", description="Fits one formula. A model with no `kind` is a regression."
    )
    formula: str = Field(
        examples=["deaths | trials(operations) ~ 1 + (1 | hospital)"],
        description="The response, `~`, then the terms, as in brms.",
    )
    family: FamilyName = Field(description="The distribution of the response.", examples=["binomial"])
    link: str | None = Field(default=None, description="By default, the family's first.")
    priors: dict[str, str] = Field(
        default_factory=dict,
        max_length=5000,
        description="By class, term, group or parameter, as {'b': 'normal(0, 1)'}. The most specific wins.",
    )
    parameter_formulas: dict[str, str] = Field(
        default_factory=dict, description="For zi, oi, hu, shape, phi or sigma, such as {'zi': '~ x'}."
    )
    prior_only: bool = Field(default=False, description="Draw from the priors, ignoring the response.")
    event: Label | None = Field(
        default=None, description="The label of a bernoulli response that counts as 1."
    )
    missing: Literal["error", "impute", "level", "drop"] = Field(
        default="error",
        description="Refuse missing values, impute them, make a missing category a level, or drop the rows.",
    )
    missing_shift: MissingShift = Field(default_factory=dict)
    imputations: int = Field(
        default=20, ge=10, le=200, description="How many times the gaps are filled, where they are imputed."
    )
    survey: Survey | None = Field(default=None, description="How the rows were sampled, if with weights.")
    levels: list[Label] | None = Field(
        default=None, max_length=1000, description="An ordered response's levels, from lowest to highest."
    )
    real_values: list[str] = Field(
        default=[],
        max_length=1000,
        description="Columns in which a number such as 999 is no code for unknown.",
    )
    neighbours: str | None = Field(
        default=None,
        max_length=200,
        description="The ID of a dataset that says which areas touch: two columns of pairs, or boundaries.",
    )
    grid: list[str] | None = Field(
        default=None,
        min_length=2,
        max_length=2,
        description="In place of `neighbours`, the two columns that place each row in a grid's cell.",
    )


def formula_path(parameter: str) -> tuple[str, ...]:
    return ("formula",) if parameter == "mu" else ("parameter_formulas", parameter)


def family_and_link(spec: RegressionSpec) -> tuple[Family, str]:
    if spec.family not in FAMILIES:
        hint = suggestion(_OTHER_NAMES.get(spec.family, spec.family), FAMILIES)
        raise InputError("unknown_family", f"There is no family '{spec.family[:80]}'.{hint}", "/family")
    family = FAMILIES[spec.family]
    if spec.link is not None and spec.link not in family.links:
        detail = f"The family {family.name} has no link '{spec.link[:80]}'. Use {' or '.join(family.links)}."
        raise InputError("unknown_link", detail, "/link")
    return family, spec.link or family.links[0]


def extra_sides(spec: RegressionSpec, family: Family) -> dict[str, Side]:
    """The formulas of the family's extra parameters, in the family's order."""
    allowed = family.predictors[1:]
    sides = {}
    for name, text in spec.parameter_formulas.items():
        with pointing(*formula_path(name)):
            if name not in allowed:
                hint = suggestion(name, allowed) or " It has none that does."
                detail = f"'{name[:80]}' is not a parameter of {family.name} that takes a formula.{hint}"
                raise InputError("unknown_parameter", detail)
            sides[name] = parse_parameter_formula(name, text)
    return {name: sides[name] for name in allowed if name in sides}
