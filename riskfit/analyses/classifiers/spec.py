"""What a caller asks of a classifier or of an active-learning replay."""

from typing import Annotated, Any, Literal

from pydantic import Field

from riskfit.jobs import JobSpec
from riskfit.records import Request

Algorithm = Literal["logistic", "random_forest", "mlp"]
Strategy = Literal["entropy", "margin", "least_confidence"]
Settings = dict[str, Any]

# The kinds of job that end in a classifier.
CLASSIFYING = ("classifier", "active_learning")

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
    """scikit-learn's names and meanings. What is given is fixed; the rest takes a default or is searched.

    Some defaults follow the number of training rows. A finished job's `/trials` lists those that it used.
    """

    C: float | None = Field(
        None, ge=1e-6, le=1e6, description="For `logistic`. Lower shrinks more. By default it is tuned."
    )
    n_estimators: int | None = Field(None, ge=1, le=2000, description="A forest's trees. By default 300.")
    criterion: Literal["gini", "entropy"] | None = Field(
        None, description="Scores a split. By default entropy."
    )
    max_depth: Count | None = Field(None, description="The most splits from a tree's root to a leaf.")
    min_samples_split: int | None = Field(
        None, ge=2, le=1_000_000, description="The fewest rows that a tree will split."
    )
    min_samples_leaf: Count | None = Field(None, description="The fewest rows in a tree's leaf.")
    max_features: (
        Literal["sqrt", "log2"]
        | Annotated[Count, Field(strict=True)]
        | Annotated[float, Field(gt=0, le=1)]
        | None
    ) = Field(
        None, description="The features a split may choose from: a count, a share or by default `sqrt`."
    )
    bootstrap: bool | None = Field(None, description="Whether each tree gets its own resample of the rows.")
    hidden_layer_sizes: Annotated[list[Units], Field(min_length=1, max_length=3)] | Units | None = Field(
        None, description="The units in each hidden layer of a network. By default one layer of 32."
    )
    activation: Literal["relu"] | None = Field(None, description="The function in a network's hidden units.")
    solver: Literal["adam", "sgd"] | None = Field(None, description="How a network is trained.")
    alpha: float | None = Field(None, ge=0, le=1000, description="The strength of a network's L2 penalty.")
    learning_rate_init: float | None = Field(
        None, ge=1e-6, le=1, description="The size of a network's first steps."
    )
    batch_size: Count | None = Field(None, description="The rows in each of a network's steps.")
    max_iter: int | None = Field(None, ge=1, le=2000, description="The most epochs that a network trains.")

    def of(self, algorithm: Algorithm) -> Settings:
        return self.model_dump(include=set(PARAMETER_NAMES[algorithm]), exclude_none=True)


class Search(Request):
    method: Literal["random", "bayesian"] = Field(
        "bayesian", description="`bayesian` learns from earlier trials; `random` does not."
    )
    trials: int = Field(20, ge=1, le=200, description="How many settings to try.")


class ByGroup(Request):
    group: str = Field(description="Rows that share a value of this column are held out together.")


class ByTime(Request):
    time: str = Field(description="The rows with the latest values of this column are held out.")


class LabelledSpec(JobSpec):
    target: str = Field(description="The column to predict, with 2 to 30 classes.")
    features: list[str] = Field(min_length=1, max_length=1000, description="The columns to predict it from.")
    categorical: list[str] = Field([], description="Features whose numbers are codes and not amounts.")
    missing: Literal["error", "drop"] = Field("error", description="What to do with rows with no target.")
    parameters: Parameters = Field(Parameters(), description="Settings to fix, by scikit-learn's names.")
    test_share: float = Field(0.25, ge=0.05, le=0.5, description="The share of rows held out for scoring.")
    split_by: ByGroup | ByTime | str | None = Field(
        None, description="A bare name is a time if it holds dates or calendar years, and otherwise a group."
    )
    clusters: Literal["auto", "none"] | Annotated[list[str], Field(min_length=1, max_length=20)] = Field(
        "auto",
        description="The columns in which the rows of one case, such as an accident, match. No split divides "
        "such a cluster. `auto` looks for them, and `none` takes every row to be a case of its own.",
    )


class ClassifierSpec(LabelledSpec):
    kind: Literal["classifier"] = Field("classifier", description="Learns to predict a class.")
    algorithm: Literal["auto", Algorithm] = Field(
        "auto", description="`auto` tries all three, and averages the best."
    )
    search: Search | None = Field(None, description="Searches for better settings than the defaults.")
    beta: float = Field(1, ge=0.1, le=10, description="F-beta counts recall this many times precision.")
    decision: Literal["f_beta", "most_probable"] = Field(
        "f_beta", description="Choose labels for the best macro F-beta, or take the most probable class."
    )

    @property
    def algorithms(self) -> list[Algorithm]:
        return list(PARAMETER_NAMES) if self.algorithm == "auto" else [self.algorithm]


class ActiveLearningSpec(LabelledSpec):
    kind: Literal["active_learning"] = Field(
        "active_learning",
        description="Replays labelling, to see whether choosing the rows would pay, and keeps the classifier "
        "that it ends with.",
    )
    algorithm: Algorithm = Field("logistic", description="The kind of model to fit after each batch.")
    strategy: Strategy = Field(
        "entropy", description="How to score a row's doubt. With two classes, all give one order."
    )
    initial_share: float = Field(0.01, gt=0, lt=1, description="The share of the pool labelled at first.")
    final_share: float = Field(0.5, gt=0, le=1, description="The share of the pool labelled at the end.")
    rounds: int = Field(20, ge=1, le=100, description="The number of batches in which labels are asked for.")
    repeats: int = Field(10, ge=2, le=30, description="Each has its own seed, split and first labels.")
