"""How large a design may be."""

from riskfit.errors import InputError

MAX_COEFFICIENTS = 1000
MAX_EFFECTS = 50_000
MAX_VARYING = 10
MAX_GROUP_TERMS = 20
MAX_RESPONSE_LEVELS = 50
# Rows × stored columns. A factor stores one column, however many levels it has.
MAX_CELLS = 100_000_000


def check_size(size: int, limit: int, what: str, advice: str) -> None:
    if size > limit:
        raise InputError(
            "design_too_large", f"The model needs {size:,} {what}; the limit is {limit:,}. {advice}"
        )
