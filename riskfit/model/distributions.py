"""The distributions that a prior can be: their densities, and their text."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
import polars as pl
from scipy.special import betaincc, betaln, expit, gammainc, gammaincc, gammaln, ndtr, stdtr

from riskfit.arrays import Floats
from riskfit.errors import InputError, suggestion
from riskfit.expressions.evaluation import evaluate_as
from riskfit.expressions.parser import parse
from riskfit.expressions.tree import Call, Constant, Keyword, Node, fault, names_in
from riskfit.model.families.special import softplus
from riskfit.model.layout import Prior

Domain = Literal["threshold", "real", "slope", "positive", "probability", "correlation"]
SMALLEST, LARGEST = 1e-150, 1e150
# Of a uniform, over its size. Rounding would show in a narrower one.
_NARROWEST = 1e-10


class Point(NamedTuple):
    """Values with their logs, which a caller on a log or logit scale knows where the values round."""

    x: Floats
    log: Floats
    log_rest: Floats  # of 1 - x


@dataclass(frozen=True)
class Distribution:
    """Each function ends with the distribution's arguments."""

    arguments: tuple[str, ...]  # in Stan's order. Those that are not in _ANY_SIGN must be positive.
    domain: Domain
    log_kernel: Callable[..., Floats]  # of a Point
    log_constant: Callable[..., float]  # the rest of the log density
    survival: Callable[..., float]  # of a value within its range


_SHIFTED = ("location", "scale")
_ANY_SIGN = ("location", "lower", "upper", "value")
DISTRIBUTIONS = {
    "normal": Distribution(
        _SHIFTED,
        "real",
        lambda at, centre, scale: -0.5 * ((at.x - centre) / scale) ** 2,
        lambda centre, scale: -np.log(np.sqrt(2 * np.pi) * scale),
        lambda x, centre, scale: ndtr((centre - x) / scale),
    ),
    "student_t": Distribution(
        ("degrees of freedom", *_SHIFTED),
        "real",
        lambda at, nu, centre, scale: -0.5 * (nu + 1) * np.log1p(((at.x - centre) / scale) ** 2 / nu),
        lambda nu, centre, scale: -betaln(nu / 2, 0.5) - np.log(np.sqrt(nu) * scale),
        lambda x, nu, centre, scale: stdtr(nu, (centre - x) / scale),
    ),
    "cauchy": Distribution(
        _SHIFTED,
        "real",
        lambda at, centre, scale: -np.log1p(((at.x - centre) / scale) ** 2),
        lambda centre, scale: -np.log(np.pi * scale),
        lambda x, centre, scale: stdtr(1, (centre - x) / scale),
    ),
    "logistic": Distribution(
        _SHIFTED,
        "real",
        lambda at, centre, scale: (centre - at.x) / scale - 2 * softplus((centre - at.x) / scale),
        lambda centre, scale: -np.log(scale),
        lambda x, centre, scale: expit((centre - x) / scale),
    ),
    "exponential": Distribution(
        ("rate",), "positive", lambda at, rate: -rate * at.x, np.log, lambda x, rate: np.exp(-rate * x)
    ),
    "gamma": Distribution(
        ("shape", "rate"),
        "positive",
        lambda at, shape, rate: (shape - 1) * at.log - rate * at.x,
        lambda shape, rate: shape * np.log(rate) - gammaln(shape),
        lambda x, shape, rate: gammaincc(shape, rate * x),
    ),
    "inv_gamma": Distribution(
        ("shape", "scale"),
        "positive",
        lambda at, shape, scale: -(shape + 1) * at.log - scale / at.x,
        lambda shape, scale: shape * np.log(scale) - gammaln(shape),
        lambda x, shape, scale: gammainc(shape, np.divide(scale, x)),
    ),
    "lognormal": Distribution(
        _SHIFTED,
        "positive",
        lambda at, centre, scale: -at.log - 0.5 * ((at.log - centre) / scale) ** 2,
        lambda centre, scale: -np.log(np.sqrt(2 * np.pi) * scale),
        lambda x, centre, scale: ndtr((centre - np.log(x)) / scale),
    ),
    "beta": Distribution(
        ("alpha", "beta"),
        "probability",
        lambda at, a, b: (a - 1) * at.log + (0 if b == 1 else (b - 1) * at.log_rest),
        lambda a, b: -betaln(a, b),
        lambda x, a, b: betaincc(a, b, x),
    ),
    "double_exponential": Distribution(
        _SHIFTED,
        "real",
        lambda at, centre, scale: -np.abs(at.x - centre) / scale,
        lambda centre, scale: -np.log(2 * scale),
        lambda x, centre, scale: 0.5 + 0.5 * np.sign(x - centre) * np.expm1(-abs(x - centre) / scale),
    ),
    "uniform": Distribution(
        ("lower", "upper"),
        "real",
        lambda at, lower, upper: np.where((at.x < lower) | (at.x > upper), -np.inf, 0.0),
        lambda lower, upper: -np.log(upper - lower),
        lambda x, lower, upper: np.clip((upper - x) / (upper - lower), 0, 1),
    ),
}
# These have no density of one parameter: LKJ is of a whole matrix, and a horseshoe of many coefficients.
_HORSESHOE = {"df": 1.0, "scale_global": 1.0, "df_global": 1.0, "scale_slab": 2.0, "df_slab": 4.0}
_ARGUMENTS = {name: each.arguments for name, each in DISTRIBUTIONS.items()} | {
    "lkj": ("eta",),
    "constant": ("value",),
    "horseshoe": tuple(_HORSESHOE),
    "std_normal": (),
}
_OTHER_NAMES = {"laplace": "double_exponential", "lasso": "horseshoe", "R2D2": "horseshoe"}
_REAL, _POSITIVE = (
    [name for name, each in DISTRIBUTIONS.items() if each.domain == domain] for domain in ("real", "positive")
)
ALLOWED: dict[Domain, list[str]] = {
    "threshold": [name for name in _REAL if name != "uniform"],
    "real": [*_REAL, "constant"],
    "slope": [*_REAL, "constant", "horseshoe"],
    "positive": [*_REAL, *_POSITIVE, "constant"],
    "probability": ["beta", *_REAL, *_POSITIVE, "constant"],
    "correlation": ["lkj"],
}


@np.errstate(all="ignore")
def log_prior(prior: Prior, values: Floats | Point) -> Floats:
    """Returns the log density up to a constant, which `log_normaliser` gives."""
    at = values if isinstance(values, Point) else Point(values, np.log(values), np.log1p(-values))
    return DISTRIBUTIONS[prior.distribution].log_kernel(at, *prior.arguments)


@np.errstate(all="ignore")
def log_normaliser(prior: Prior, limits: tuple[float, float] | None = None) -> float:
    """Returns the constant that makes `log_prior` a density within the limits that truncate it."""
    own = DISTRIBUTIONS[prior.distribution]
    mass = (
        own.survival(limits[0], *prior.arguments) - own.survival(limits[1], *prior.arguments) if limits else 1
    )
    return float(own.log_constant(*prior.arguments) - np.log(mass))


def parse_prior(text: str) -> Prior:
    node = parse(text)
    if not isinstance(node, Call):
        raise InputError("bad_prior", f"'{text[:80]}' is not a prior. Write one such as normal(0, 1).")
    if node.function not in _ARGUMENTS:
        if node.function.startswith("half"):
            hint = " A positive parameter's prior is cut at zero by itself: write normal(0, 1) or the like."
        else:
            hint = suggestion(_OTHER_NAMES.get(node.function, node.function), _ARGUMENTS)
        raise InputError("bad_prior", f"There is no prior distribution '{node.function[:80]}'.{hint}")
    roles = _ARGUMENTS[node.function]
    if node.function == "horseshoe":
        arguments = _horseshoe_arguments(node)
    elif len(node.operands) != len(roles) or any(isinstance(operand, Keyword) for operand in node.operands):
        raise fault(
            "bad_prior", node, f"must be {node.function}({', '.join(roles)}), as numbers in that order."
        )
    else:
        arguments = tuple(_argument(operand) for operand in node.operands)
    for role, value in zip(roles, arguments, strict=True):
        if role not in _ANY_SIGN and value <= 0:
            raise fault("bad_prior", node, f"needs its {role} to be above zero.")
        if abs(value) > LARGEST or (role not in _ANY_SIGN and value < SMALLEST):
            raise fault("bad_prior", node, f"needs its {role} to be of a size from {SMALLEST} to {LARGEST}.")
    if node.function == "uniform" and arguments[1] - arguments[0] <= _NARROWEST * max(map(abs, arguments)):
        raise fault(
            "bad_prior", node, "needs its upper limit above its lower. For one value, use constant()."
        )
    if node.function == "std_normal":
        return Prior(distribution="normal", arguments=(0.0, 1.0))
    return Prior(distribution=node.function, arguments=arguments)


def _horseshoe_arguments(node: Call) -> tuple[float, ...]:
    """Takes them by position or by name, with brms's defaults."""
    names = [*_HORSESHOE, *[""] * len(node.operands)]
    given = {
        each.name if isinstance(each, Keyword) else names[at]: each for at, each in enumerate(node.operands)
    }
    if len(given) < len(node.operands) or not given.keys() <= _HORSESHOE.keys():
        hint = " For par_ratio, give scale_global = par_ratio / sqrt(rows)." if "par_ratio" in given else ""
        raise fault("bad_prior", node, f"takes {', '.join(_HORSESHOE)}, each at most once.{hint}")
    values = {name: each.operand if isinstance(each, Keyword) else each for name, each in given.items()}
    return tuple(_argument(values[name]) if name in values else usual for name, usual in _HORSESHOE.items())


def prior_text(prior: Prior) -> str:
    """Writes a prior as text that parses back to exactly the same numbers."""
    arguments = (repr(value + 0.0).removesuffix(".0") for value in prior.arguments)
    return f"{prior.distribution}({', '.join(arguments)})"


def _argument(node: Node) -> float:
    if isinstance(node, Constant) and not isinstance(node.value, str | bool):
        return float(node.value)
    if names_in(node):
        raise fault("bad_prior", node, "must be a number, or arithmetic on numbers such as log(0.01).")
    return float(evaluate_as("number", node, pl.DataFrame({"row": [1]}))[0])
