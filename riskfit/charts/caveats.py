"""Findings as a report tells them: in plain words beside the answer, and in full under the methods."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from riskfit.charts.labels import relabelled
from riskfit.findings import Finding, gravest_first
from riskfit.model.families import FAMILIES

# These are also English, and count only before the word "family".
_ENGLISH = ("beta", "cumulative", "student")
_FAMILIES = "|".join(f"{name} family" if name in _ENGLISH else name for name in FAMILIES)
JARGON = re.compile(
    r"`|\b(job|ds|prog)_[0-9a-f]|\b(b|r|u|sds?|cor|rho)_\w|next_model|elpd|pooling|Pareto|R-hat|macro F1"
    r"|hazard ratio|I²"
    rf"|\b(AUC|{_FAMILIES})\b",
    re.IGNORECASE,
)
_NAMED_MODEL = re.compile(rf"\b(?:this|a) (?:{'|'.join(FAMILIES)}) model\b")
_MODEL_TERM = re.compile(r"'(?:bym2|ar1|rw1|season|s|factor)\(([^'(),]+)\)'")
_SENTENCE_END = re.compile(r"(?<=\.) (?=[A-Z])")
_IN_PLAIN_WORDS = {
    "overdispersion": "The counts vary more than this model allows, so its intervals are too narrow and "
    "chance swings can look real.",
    "no_overdispersion": "This model allows for no good or bad luck in a period beyond chance. If there is "
    "some, the intervals are too narrow and the benefit is overstated.",
    "high_pareto_k": "Some rows sway the fit so much that its score for predicting is probably too good.",
    "high_rhat": "The computer's independent runs disagree, so the figures may change from run to run.",
    "prior_data_conflict": "What the model assumed beforehand is at odds with the data, and sways it.",
    "weak_likelihood": "The data say little about part of the model, which rests on its assumptions.",
    "separation": "Some rows all have the same outcome, so the data show which way an effect goes but not "
    "how large it is.",
    "few_clusters": "Few independent units bear on some effects, so it is hard to tell an effect from "
    "whatever else sets those units apart.",
    "heterogeneity": "This model allows too little for real differences between the studies, so its "
    "intervals may be too narrow.",
    "no_skill": "On rows that it never saw, the classifier is not clearly better than guessing.",
    "near_perfect": "The classifier is almost never wrong, which is rare for real outcomes. Several features "
    "together may give the answer away.",
    "unknown_outcome": "This run can be compared only with runs of the same program on the same data.",
    "models_failed": "Some of the models that were tried gave no usable fit. One might have suited the data.",
}


@dataclass(frozen=True)
class Caveat:
    finding: Finding
    detail: str
    advice: str  # empty where only an analyst could follow it

    @property
    def is_about_methods(self) -> bool:
        """Tells whether it bears only on how models were tried and scored, and not on the answer."""
        return self.finding.severity == "info" and self.finding.code in ("high_pareto_k", "models_left_out")

    @property
    def is_whole(self) -> bool:
        """Tells whether the methods have nothing to add."""
        found = self.finding
        has_more = self.is_about_methods or found.next_model or JARGON.search(found.detail)
        return bool(self.advice) and not has_more


def plain_sentences(text: str) -> str:
    """Keeps the sentences of a refusal that mean something to a reader who has never seen the API."""
    return " ".join(each for each in _SENTENCE_END.split(text) if not JARGON.search(each))


def _plain_advice(finding: Finding) -> str:
    advice = relabelled(finding.advice)
    return "" if JARGON.search(advice) or re.search(r"\bfamil(y|ies)\b", advice) else advice


def _plain_detail(finding: Finding) -> str:
    detail = relabelled(_NAMED_MODEL.sub("this model", _MODEL_TERM.sub(r"'\1'", finding.detail)))
    if not JARGON.search(detail):
        return detail
    # The first sentence says what is wrong, and can stand without the rest.
    if not JARGON.search(first := _SENTENCE_END.split(detail)[0]):
        return _IN_PLAIN_WORDS.get(finding.code, first)
    general = f"The check for {finding.code.replace('_', ' ')} raised a doubt, which the methods explain."
    return _IN_PLAIN_WORDS.get(finding.code, general)


def caveats(findings: Iterable[Finding]) -> list[Caveat]:
    distinct = {(each.code, each.detail): each for each in findings}
    return [
        Caveat(each, _plain_detail(each), _plain_advice(each)) for each in gravest_first(distinct.values())
    ]
