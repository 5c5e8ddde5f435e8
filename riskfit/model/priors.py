"""Each parameter's name and prior, and the keys with which a spec would give the same priors again."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from math import inf

from riskfit.arrays import Floats
from riskfit.errors import InputError, pointing, suggestion
from riskfit.model.design import Variable
from riskfit.model.distributions import ALLOWED, Domain, parse_prior, prior_text
from riskfit.model.layout import Layout, Parameter, Prior
from riskfit.wording import listed

_BESIDE_LIMIT = 1e-6


@dataclass(frozen=True)
class Slot:
    """A place for a prior."""

    keys: tuple[str, ...]  # that reach it, the most specific first
    prior: Prior


def parse_priors(priors: Mapping[str, str]) -> dict[str, Prior]:
    parsed = {}
    for key, text in priors.items():
        with pointing("priors", key):
            parsed[key] = parse_prior(text)
    return parsed


@dataclass(frozen=True)
class Register:
    """Hands out names, each once, and records which keys reach each prior."""

    given: Mapping[str, Prior]
    # Default priors follow the variables, the rows' weights, and an ordinary change in each number.
    variables: Mapping[str, Variable]
    weights: Floats
    steps: Mapping[str, Floats]
    taken: set[str] = field(default_factory=set)
    slots: list[Slot] = field(default_factory=list)

    def name(self, wanted: str) -> str:
        name, copy = wanted, 1
        while name in self.taken:
            copy += 1
            name = f"{wanted}#{copy}"
        self.taken.add(name)
        return name

    def prior(self, keys: Sequence[str], domain: Domain, default: Prior) -> Prior:
        self.slots.append(_choose(self.given, tuple(dict.fromkeys(keys)), domain, default))
        return self.slots[-1].prior

    def add(self, wanted: str, broader: Sequence[str], domain: Domain, default: Prior) -> Parameter:
        name = self.name(wanted)
        keys = [name, *(key for key in broader if key != wanted)]
        return Parameter(name=name, prior=self.prior(keys, domain, default))


def _choose(given: Mapping[str, Prior], keys: tuple[str, ...], domain: Domain, default: Prior) -> Slot:
    for key in keys:
        if key in given and given[key].distribution not in ALLOWED[domain]:
            with pointing("priors", key):
                detail = f"The prior for '{key}' cannot be {given[key].distribution}."
                raise InputError(
                    "bad_prior", f"{detail} It takes {listed(ALLOWED[domain], quote=False, most=15)}."
                )
    return Slot(keys, _lookup(given, keys) or default)


def check_bounds(layout: Layout, given: Mapping[str, Prior], slots: Sequence[Slot]) -> None:
    """Refuses a uniform or constant prior that leaves a parameter no value within its limits."""
    keys = {slot.keys[0]: slot.keys for slot in slots}
    for parameter, (least, most) in layout.limited():
        lower, upper = parameter.prior.bounds
        if upper <= least or lower >= most:
            within = f"above {least:g}" + (f" and below {most:g}" if most < inf else "")
            with pointing("priors", next(key for key in keys[parameter.name] if key in given)):
                detail = (
                    f"'{parameter.name}' must be {within}, which {prior_text(parameter.prior)} rules out."
                )
                raise InputError("bad_prior", detail + _in_place_of_limit(parameter, least, most))


def _in_place_of_limit(parameter: Parameter, least: float, most: float) -> str:
    """Says what does the job of a constant on a limit, which the sampler's log or logit scale cannot hold."""
    value = parameter.prior.arguments[0]
    if not parameter.prior.is_constant or value not in (least, most):
        return ""
    if most == inf:
        return (
            " For no such variation, take its term out of the formula." if parameter.name[:2] == "sd" else ""
        )
    near = value + (_BESIDE_LIMIT if value == least else -_BESIDE_LIMIT)
    return f" Hold it just inside the limit, with constant({near:.6f})."


def resolved_priors(given: Mapping[str, Prior], slots: Sequence[Slot]) -> dict[str, str]:
    """Returns the caller's priors, and each default under the broadest key whose parameters share it."""
    known = dict.fromkeys(key for slot in slots for key in reversed(slot.keys))
    for key in given:
        if key not in known:
            with pointing("priors", key):
                detail = f"The prior for '{key[:200]}' matches no parameter of this model."
                raise InputError("unknown_prior", detail + suggestion(key, known))
    defaults = [slot for slot in slots if _lookup(given, slot.keys) is None]
    reached = defaultdict(set)
    for slot in defaults:
        for key in slot.keys:
            reached[key].add(slot.prior)
    priors = dict(given)
    for slot in defaults:
        priors[next((key for key in reversed(slot.keys) if len(reached[key]) == 1), slot.keys[0])] = (
            slot.prior
        )
    # A column's name can make one parameter's key another's too. Such a parameter is then named outright.
    for _ in slots:
        if not (misled := [slot for slot in slots if _lookup(priors, slot.keys) != slot.prior]):
            break
        priors.update({slot.keys[0]: slot.prior for slot in misled})
    return {key: prior_text(priors[key]) for key in known if key in priors}


def _lookup(priors: Mapping[str, Prior], keys: tuple[str, ...]) -> Prior | None:
    return next((priors[key] for key in keys if key in priors), None)
