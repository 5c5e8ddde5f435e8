"""The response distributions. docs/methods/architecture.md says how to add one."""

from typing import Annotated

from riskfit.model.families.com_poisson import COM_POISSON
from riskfit.model.families.continuous import GAMMA, GAUSSIAN, LOGNORMAL, STUDENT
from riskfit.model.families.counts import BERNOULLI, BETA_BINOMIAL, BINOMIAL, NEGBINOMIAL, POISSON
from riskfit.model.families.ordered import CUMULATIVE, SRATIO
from riskfit.model.families.times import PIECEWISE_WEIBULL, WEIBULL
from riskfit.model.families.zeros import (
    draw_positive_negbinomial,
    draw_positive_poisson,
    hurdle,
    one_inflated,
    zero_inflated,
)
from riskfit.records import enumeration

FAMILIES = {
    family.name: family
    for family in (
        BERNOULLI,
        BINOMIAL,
        BETA_BINOMIAL,
        POISSON,
        NEGBINOMIAL,
        COM_POISSON,
        zero_inflated(POISSON),
        zero_inflated(NEGBINOMIAL),
        zero_inflated(BINOMIAL),
        zero_inflated(BETA_BINOMIAL),
        one_inflated(BINOMIAL),
        one_inflated(BETA_BINOMIAL),
        hurdle(POISSON, draw_positive_poisson),
        hurdle(NEGBINOMIAL, draw_positive_negbinomial),
        GAUSSIAN,
        STUDENT,
        LOGNORMAL,
        GAMMA,
        WEIBULL,
        PIECEWISE_WEIBULL,
        CUMULATIVE,
        SRATIO,
    )
}
FamilyName = Annotated[
    str, enumeration("Family", FAMILIES, "A response's distribution, as /v1/families describes it.")
]
