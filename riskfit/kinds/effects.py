"""A variable's average effect, as a job where it is too large to answer at once."""

from typing import Literal

from riskfit.analyses.regression.effects.effects import (
    EffectOptions,
    Effects,
    effects,
    effects_work,
    plan_effects,
)
from riskfit.analyses.regression.fitted import regression_question
from riskfit.posterior.questions import QuestionSpec


class EffectSpec(QuestionSpec, EffectOptions):
    kind: Literal["effects"] = "effects"


KIND = regression_question(EffectSpec, Effects, plan_effects, effects_work, effects)
