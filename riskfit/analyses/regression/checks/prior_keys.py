"""Which of a fit's priors carry over to a changed model, as far as the two specs show without the data.

Laying the new model out settles it for any prior, but encoding its rows takes longer than all the checks.
"""

from riskfit.errors import InputError
from riskfit.model.families import FAMILIES
from riskfit.model.formula.formula import parse_formula
from riskfit.model.formula.terms import term_label
from riskfit.model.formula.variables import STRUCTURED_FORMS
from riskfit.model.parameters import coefficient_key, intercept_keys, tag_of
from riskfit.model.spec import RegressionSpec, extra_sides


def _keys(spec: RegressionSpec) -> tuple[dict[str, str], set[str]]:
    """Gives each term's key with its parameter, each constant's with its link, and some classes' keys."""
    family = FAMILIES[spec.family]
    sides = {"mu": parse_formula(spec.formula).side, **extra_sides(spec, family)}
    own, classes = {extra.name: extra.link for extra in family.extras if extra.name not in sides}, set[str]()
    for parameter, side in sides.items():
        labels = [term_label(term) for term in side.terms if term[0].form not in STRUCTURED_FORMS]
        own |= {coefficient_key(parameter, label): parameter for label in labels}
        has = {
            coefficient_key(parameter): bool(labels),
            **dict.fromkeys(intercept_keys(parameter), side.intercept),
            f"sd{tag_of(parameter)}": bool(side.varying),
            "cor": any(each.correlated and each.intercept + len(each.terms) > 1 for each in side.varying),
        }
        classes |= {key for key, does in has.items() if does}
    return own, classes


def carried_priors(fitted: RegressionSpec, changed: RegressionSpec) -> dict[str, str] | None:
    """Returns the priors of `changed` that reach one of its parameters, or None if any is in doubt."""
    families = FAMILIES[fitted.family], FAMILIES[changed.family]
    # Thresholds have keys of their own, and take fewer distributions than an intercept does.
    if any(each.ordinal or each.has_baseline for each in families):
        return None
    try:
        (old, _), (new, classes) = _keys(fitted), _keys(changed)
    except InputError:
        return None
    priors = {}
    for key, prior in changed.priors.items():
        if key in classes or (key in new and old.get(key, new[key]) == new[key]):
            priors[key] = prior
        elif key in new or key not in old:
            return None
    return priors
