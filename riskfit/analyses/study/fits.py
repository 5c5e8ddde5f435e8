"""A study's candidate models, and the child jobs that fit them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from riskfit.analyses.regression.checks.misfit import FAULTS_OF_THE_MEAN
from riskfit.analyses.study.plan import Pooling, Structure
from riskfit.errors import InputError
from riskfit.findings import Finding
from riskfit.jobs import Child, NeedsChildren, Progress
from riskfit.model.design import stored_design
from riskfit.model.layout import POOLED_CLASSES
from riskfit.posterior.comparison import Scored, scored
from riskfit.posterior.stored import fit_findings
from riskfit.wording import listed

# The share of the remaining work that a round is taken to be. How many there will be is not known.
_ROUND_SHARE = 0.3


# Faults in the design. The model that cures one is kept, whatever its score.
GROUP_FAULTS = {"group_confounding", "group_differences", "outlying_group", "heterogeneity"}
DESIGN_FAULTS = GROUP_FAULTS | {"autocorrelation", "seasonality", "shared_periods"}
# Faults that leave the model's averages off the data's, or unchecked.
MEAN_FAULTS = {"total_is_off", "means_are_off", "missing_code", *FAULTS_OF_THE_MEAN}
_CURES = {
    "nonlinearity": "a curve or categories",
    "cumulative_residuals": "a curve or categories",
    "interaction": "an interaction",
    "rate_depends_on_size": "a term for size",
    "total_is_off": "a freer fit by size",
    "means_are_off": "a freer fit by a predictor",
    "uneven_zeros": "a varying share at the limit",
    "unequal_spread": "a varying spread",
    "non_proportional_odds": "effects by threshold",
    "non_proportional_hazards": "effects that change with time",
    "group_confounding": "effects within groups",
    "group_differences": "a further group",
    "heterogeneity": "effects that differ by study",
    "outlying_group": "heavy-tailed group effects",
    "autocorrelation": "a level that wanders",
    "seasonality": "a season",
    "shared_periods": "a shock for each period",
    "miscalibration": "another link",
}


@dataclass(frozen=True)
class Candidate:
    """A model to fit."""

    structure: Structure
    model: Mapping[str, Any]
    cures: tuple[str, ...] = ()  # the codes of the findings that led to it
    parent: str | None = None  # the job whose finding it cures

    @property
    def label(self) -> str:
        parts = [self.structure.label]
        if self.model.get("neighbours") or self.model.get("grid"):
            parts = [] if self.structure.pooling == Pooling.COMPLETE else parts
            parts.append("a spatial term" if "bym2(" in self.model["formula"] else "unrelated areas")
        parts += [*dict.fromkeys(_CURES[code] for code in self.cures if code in _CURES)]
        return f"{self.model['family']} with {listed(parts, quote=False)}"


@dataclass(frozen=True)
class ScoredFit:
    candidate: Candidate
    job: Child
    score: Scored
    parameters: int  # group effects and smooths' weights left out, since their SD governs them
    faults: Sequence[Finding]  # the warnings of its checks
    suspicions: Sequence[Finding]
    scored_by: Child | None = None  # a cross-validation
    missing_slopes: tuple[str, ...] = ()  # the columns whose effect it is too sure of, for want of a slope

    @property
    def codes(self) -> set[str]:
        return {each.code for each in self.faults}

    @property
    def reproduces_means(self) -> bool:
        return not self.codes & MEAN_FAULTS


class Children:
    """Runs child jobs as if they ended at once.

    The study is run from the start after each round, and finds the jobs that it asked for among those ended.
    """

    def __init__(self, ended: Sequence[Child], progress: Progress) -> None:
        self._ended, self._progress, self._rounds = ended, progress, 0

    @property
    def models(self) -> list[Mapping[str, Any]]:
        """Those of the ended jobs, in the order that they were asked for."""
        return [job.model_as_submitted for job in self._ended]

    def ended(self, model: Mapping[str, Any]) -> Child | None:
        return next((job for job in self._ended if job.model_as_submitted == model), None)

    def run(self, stage: str, models: Sequence[tuple[str, Mapping[str, Any]]]) -> list[Child]:
        """`models` pairs each job's name with its spec."""
        found = [self.ended(model) for _, model in models]
        self._rounds += 1
        if absent := [pair for pair, job in zip(models, found, strict=True) if job is None]:
            self._progress(stage, 0.9 * (1 - (1 - _ROUND_SHARE) ** (self._rounds - 1)) + 0.02)
            raise NeedsChildren(absent)
        return [job for job in found if job is not None]


def score_of(fit_id: str, job: Child) -> Scored | None:
    """Reads the score of a fit or its cross-validation under the fit's ID, or None if it is not finite."""
    if job.error is not None:
        return None
    try:
        return scored(fit_id, job.results)
    except InputError:
        return None


def fit_of(candidate: Candidate, job: Child) -> ScoredFit | None:
    if (score := score_of(job.id, job)) is None:
        return None
    classes = stored_design(job.results).layout.classes().values()
    # Published estimates that happen to agree still need effects of their own, so that note counts too.
    faults = [
        each
        for each in fit_findings(job.results)
        if (each.severity != "info" or each.code == "heterogeneity")
        and (each.next_model or each.code in MEAN_FAULTS)
    ]
    try:
        suspicions = [Finding.model_validate(each) for each in job.results.document("suspicions")]
    except KeyError:  # a study that waited through the upgrade from 0.1.0, whose fits stored none
        suspicions = []
    return ScoredFit(
        candidate, job, score, sum(each not in POOLED_CLASSES for each in classes), faults, suspicions
    )
