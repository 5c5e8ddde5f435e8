"""What a caller asks of a classifier or of an active-learning replay."""

from typing import Annotated, Any, Literal

from pydantic import Field

from riskfit.records import Request

Algorithm = Literal["logistic", "random_forest", "mlp"]
Strategy = Literal["entropy", "margin", "least_confidence"]
Settings = dict[str, Any]

PARAMETER_NAMES: dict[Algorithm, tuple[str, ...]] = {
    "logistic": ("C",),
    "random_forest": (
        "n_estimators",
        "criterion",
        "max_depth",
        "min_samples_split",
        "min_samples_leaf",
        "max_features",
        "bootstrap",
    ),
    "mlp": (
        "hidden_layer_sizes",
        "activation",
        "solver",
        "alpha",
        "learning_rate_init",
        "batch_size",
        "max_iter",
    ),
}

Units = Annotated[int, Field(ge=1, le=512)]
Count = Annotated[int, Field(ge=1, le=1_000_000)]


class Parameters(Request):
    """scikit-learn's names and meanings. What is given is fixed; the rest takes a default or is searched."""

    C: float | None = Field(None, ge=1e-6, le=1e6)
    n_estimators: int | None = Field(None, ge=1, le=2000)
    criterion: Literal["gini", "entropy"] | None = None
    max_depth: Count | None = None
    min_samples_split: int | None = Field(None, ge=2, le=1_000_000)
    min_samples_leaf: Count | None = None
    max_features: (
        Literal["sqrt", "log2"]
        | Annotated[Count, Field(strict=True)]
        | Annotated[float, Field(gt=0, le=1)]
        | None
    ) = None
    bootstrap: bool | None = None
    hidden_layer_sizes: Annotated[list[Units], Field(min_length=1, max_length=3)] | Units | None = None
    activation: Literal["relu"] | None = None
    solver: Literal["adam", "sgd"] | None = None
    alpha: float | None = Field(None, ge=0, le=1000)
    learning_rate_init: float | None = Field(None, ge=1e-6, le=1)
    batch_size: Count | None = None
    max_iter: int | None = Field(None, ge=1, le=2000, description="The most epochs that a network trains.")

    def of(self, algorithm: Algorithm) -> Settings:
        return self.model_dump(include=set(PARAMETER_NAMES[algorithm]), exclude_none=True)


class Search(Request):
    method: Literal["random", "bayesian"] = "bayesian"
    trials: int = Field(20, ge=1, le=200)


class ByGroup(Request):
    group: str = Field(description="Rows that share a value of this column are held out together.")


class ByTime(Request):
    time: str = Field(description="The rows with the latest values of this column are held out.")


class LabelledSpec(Request):
    target: str
    features: list[str] = Field(min_length=1, max_length=1000)
    categorical: list[str] = Field([], description="Features whose numbers are codes and not amounts.")
    missing: Literal["error", "drop"] = Field("error", description="What to do with rows with no target.")
    parameters: Parameters = Parameters()
    test_share: float = Field(0.25, ge=0.05, le=0.5)
    split_by: ByGroup | ByTime | str | None = Field(
        None, description="A bare name is a time if it holds dates or calendar years, and otherwise a group."
    )
    clusters: Literal["auto", "none"] | Annotated[list[str], Field(min_length=1, max_length=20)] = Field(
        "auto",
        description="The columns in which the rows of one case, such as an accident, match. No split divides "
        "such a cluster. `auto` looks for them, and `none` takes every row to be a case of its own.",
    )


class ClassifierSpec(LabelledSpec):
    kind: Literal["classifier"] = "classifier"
    algorithm: Literal["auto", Algorithm] = "auto"
    search: Search | None = None
    beta: float = Field(1, ge=0.1, le=10, description="F-beta counts recall this many times precision.")
    decision: Literal["f_beta", "most_probable"] = Field(
        "f_beta", description="Choose labels for the best macro F-beta, or take the most probable class."
    )

    @property
    def algorithms(self) -> list[Algorithm]:
        return list(PARAMETER_NAMES) if self.algorithm == "auto" else [self.algorithm]


class ActiveLearningSpec(LabelledSpec):
    kind: Literal["active_learning"] = "active_learning"
    algorithm: Algorithm = "logistic"
    strategy: Strategy = "entropy"
    initial_share: float = Field(0.01, gt=0, lt=1, description="The share of the pool labelled at first.")
    final_share: float = Field(0.5, gt=0, le=1, description="The share of the pool labelled at the end.")
    rounds: int = Field(20, ge=1, le=100, description="The number of batches in which labels are asked for.")
    repeats: int = Field(10, ge=2, le=30, description="Each has its own seed, split and first labels.")
