"""A whole formula: `response | trials(n) + weights(w) ~ terms`."""

from dataclasses import dataclass

from riskfit.errors import InputError
from riskfit.expressions.parser import parse
from riskfit.expressions.tree import Call, Chain, Keyword, Name, Node, Prefix, children, fault, names_in
from riskfit.model.formula.terms import Side, right_side
from riskfit.model.formula.variables import refuse_unsupported


@dataclass(frozen=True)
class Formula:
    response: Node
    trials: Node | None
    weights: Node | None
    side: Side
    censoring: Node | None = None
    interval_end: Node | None = None  # which the rows that have no interval may leave empty
    errors: Node | None = None  # known standard errors
    is_sampled: bool = False  # whether the weights are a survey's, and not frequencies

    @property
    def left(self) -> list[Node]:
        """Everything before the ~."""
        parts = self.response, self.trials, self.weights, self.censoring, self.interval_end, self.errors
        return [each for each in parts if each]


def parse_formula(text: str) -> Formula:
    match parse(text):
        case Chain(operators=("~",), operands=(Chain(operators=("|",), operands=(response, added)), right)):
            additions = _additions(added)
        case Chain(operators=("~",), operands=(response, right)):
            additions = {}
        case _:
            raise InputError("syntax_error", "A formula needs a response, a ~ and terms, as in 'y ~ 1 + x'.")
    if isinstance(response, Call) and response.function in ("factor", "as.factor", "ordered"):
        advice = "Write its column alone, and set event (for bernoulli) or levels (for ordered levels)."
        raise fault("unsupported", response, f"cannot be a response. {advice}")
    refuse_unsupported(response)
    if not names_in(response):
        raise fault("bad_term", response, "uses no column. Write the response's name bare or in `backticks`.")
    if isinstance(response, Chain) and response.operators[0] in ("|", "||"):
        raise fault("bad_term", response, "takes one bar, as in 'y | trials(n) + weights(w)'.")
    end = Call("coalesce", (additions["end"], response)) if "end" in additions else None
    trials, weights, censoring, errors = map(additions.get, ("trials", "weights", "cens", "se"))
    return Formula(response, trials, weights, right_side(right), censoring, end, errors)


def parse_parameter_formula(parameter: str, text: str) -> Side:
    """`~ x`, or `zi ~ x` as brms writes it."""
    match parse(text):
        case Prefix(operator="~", operand=right):
            return right_side(right)
        case Chain(operators=("~",), operands=(Name(name=name), right)) if name == parameter:
            return right_side(right)
    raise InputError("syntax_error", f"The formula for {parameter} must start with ~, as in '~ 1 + x'.")


def _additions(node: Node) -> dict[str, Node]:
    additions: dict[str, Node] = {}
    for part in node.operands if isinstance(node, Chain) and set(node.operators) == {"+"} else (node,):
        match part:
            case Call(function="trials" | "weights" | "cens" | "se" as name, operands=(value,)) if (
                name not in additions
            ):
                additions[name] = value
            case Call(function="cens", operands=(code, end)) if "cens" not in additions:
                is_named = isinstance(end, Keyword) and end.name == "y2"
                additions |= {"cens": code, "end": children(end)[0] if is_named else end}
            case Call(function="se", operands=(_, _)):
                advice = "For spread beyond the standard errors, add a term such as (1 | study)."
                raise fault("unsupported", part, f"takes only the standard errors. {advice}")
            case Call(function="rate"):
                raise fault("unsupported", part, "is not supported. Add offset(log(exposure)) on the right.")
            case _:
                raise fault(
                    "unsupported",
                    part,
                    "cannot follow the response: only trials(n), weights(w), cens(c) and se(s) can, "
                    "once each.",
                )
    return additions
