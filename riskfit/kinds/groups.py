"""A group's league table, as a job where it is too large to answer at once."""

from typing import Literal

from riskfit.analyses.regression.fitted import regression_question
from riskfit.analyses.regression.groups.league import groups, groups_work, plan_groups
from riskfit.analyses.regression.groups.records import GroupOptions, Groups
from riskfit.posterior.questions import QuestionSpec


class GroupSpec(QuestionSpec, GroupOptions):
    kind: Literal["groups"] = "groups"


KIND = regression_question(GroupSpec, Groups, plan_groups, groups_work, groups)
