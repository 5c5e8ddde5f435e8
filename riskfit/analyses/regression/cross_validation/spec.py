"""What a caller asks of a cross-validation."""

from typing import Annotated, Literal

from pydantic import Field

from riskfit.records import Request

MOST_FOLDS = 500
MOST_REPAIR_REFITS = 1000
# Rows × refits, so that by default a large table gets about as much time for repairs as a small one.
_REPAIR_ROWS = 1_500_000
_LEAST_REPAIR_REFITS = 4


class CrossValidationOptions(Request):
    folds: Annotated[int, Field(ge=2, le=MOST_FOLDS)] | Literal["loo"] = Field(
        default=10,
        description="A number of folds, or `loo`: repair the rows with a high Pareto k or, with `by`, leave "
        "out each group in turn.",
    )
    by: str | None = Field(default=None, description="A column whose groups are left out whole.")
    seed: int = Field(default=0, ge=0, lt=2**53, description="Deals the folds. Compared jobs need the same.")
    max_refits: int | None = Field(
        default=None,
        ge=0,
        le=10 * MOST_REPAIR_REFITS,
        description="The most refits to spend on doubtful rows, beyond one for each fold. By default "
        f"{_REPAIR_ROWS:,} / rows, from {_LEAST_REPAIR_REFITS} to {MOST_REPAIR_REFITS:,}.",
    )


class CrossValidationSpec(CrossValidationOptions):
    kind: Literal["cross_validation"] = "cross_validation"
    parent: str = Field(description="The regression job to score.")

    def refit_budget(self, rows: int) -> int:
        if self.max_refits is not None:
            return self.max_refits
        return min(max(_REPAIR_ROWS // rows, _LEAST_REPAIR_REFITS), MOST_REPAIR_REFITS)
