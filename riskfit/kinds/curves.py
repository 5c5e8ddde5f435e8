"""The outcome along a predictor, as a job where it is too large to answer at once."""

from typing import Literal

from riskfit.analyses.regression.effects.curves import CurveOptions, Curves, curves, curves_work, plan_curves
from riskfit.analyses.regression.fitted import regression_question
from riskfit.posterior.questions import QuestionSpec


class CurveSpec(QuestionSpec, CurveOptions):
    kind: Literal["curves"] = "curves"


KIND = regression_question(CurveSpec, Curves, plan_curves, curves_work, curves)
