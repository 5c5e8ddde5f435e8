"""The rows of a table that have a target, with their features, classes and clusters."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
import polars as pl

from riskfit.analyses.classifiers.clusters import Clusters, find_clusters, rank_codes
from riskfit.analyses.classifiers.encoding import (
    MAX_LEVELS,
    as_labels,
    first_row,
    is_category,
    levels_of,
    refuse_stray_text,
)
from riskfit.analyses.classifiers.spec import PARAMETER_NAMES, Algorithm, ByGroup, ByTime, LabelledSpec
from riskfit.arrays import Ints, numbered
from riskfit.errors import InputError
from riskfit.findings import Finding
from riskfit.tables.periods import holds_years
from riskfit.tables.roles import any_column, named_column
from riskfit.wording import listed

_FEW_VALUES = 20
MIN_ROWS = 30
MAX_CLASSES = 30
MAX_COLUMNS = 2000
MAX_CELLS = 30_000_000

Spec = TypeVar("Spec", bound=LabelledSpec)


def copy_sets(features: pl.DataFrame, labels: Ints, measurements: Iterable[pl.Series]) -> Ints | None:
    """Numbers the sets of duplicate rows. Returns None if no rows match, or if they may match by chance.

    Chance is ruled out where one of `measurements` has a value of its own for most of the distinct rows.
    """
    sets = numbered(features.hash_rows().to_numpy())
    count = sets.max() + 1
    if count == len(labels) or not any(
        column.n_unique() > count / 2 > _FEW_VALUES for column in measurements
    ):
        return None
    # Rows that merely look alike differ in their labels; copies do not.
    if len(np.unique(sets * (labels.max() + 1) + labels)) >= 1.01 * count:
        return None
    return sets


@dataclass(frozen=True)
class LabelledTable:
    """The rows that have a target."""

    features: pl.DataFrame
    classes: list[str]
    labels: Ints  # places in `classes`
    rows: Ints  # places in the dataset
    clusters: Clusters
    times: Ints | None  # ranks, for a split by time
    findings: list[Finding]


def _reads_as_time(column: pl.Series) -> bool:
    if column.dtype == pl.String:
        return bool(column.str.contains(r"^\d{4}-(0[1-9]|1[0-2])(-\d\d([ T].*)?)?$").all())
    return column.dtype == pl.Date or holds_years(column)


def resolve_split(table: pl.DataFrame, spec: Spec) -> Spec:
    """Says which kind of split a bare column name stands for."""
    if not isinstance(spec.split_by, str):
        return spec
    is_time = _reads_as_time(named_column(table, spec.split_by, "/split_by"))
    split_by = ByTime(time=spec.split_by) if is_time else ByGroup(group=spec.split_by)
    return spec.model_copy(update={"split_by": split_by})


def check_parameters(spec: LabelledSpec, algorithms: Sequence[Algorithm]) -> None:
    for other in PARAMETER_NAMES:
        if other not in algorithms and (given := list(spec.parameters.of(other))):
            raise InputError(
                "invalid_parameter",
                f"'{given[0]}' is a parameter of {other}, not of {algorithms[0]}. "
                f"Remove it, or set `algorithm` to '{other}'.",
                f"/parameters/{given[0]}",
            )


def _feature_table(table: pl.DataFrame, spec: LabelledSpec) -> pl.DataFrame:
    columns: dict[str, pl.Series] = {}
    for place, name in enumerate(spec.features):
        pointer = f"/features/{place}"
        if name == spec.target:
            detail = f"'{name}' is the target, so it cannot be a feature too. Remove it from `features`."
            raise InputError("target_is_feature", detail, pointer)
        if name in columns:
            raise InputError("repeated_feature", f"'{name}' is in `features` twice. Keep one.", pointer)
        columns[name] = any_column(table, name, pointer)
        if name not in spec.categorical:
            refuse_stray_text(columns[name], pointer)
    for name in spec.categorical:
        if name not in columns:
            detail = f"'{name}' is in `categorical` but not in `features`. Add it there or remove it here."
            raise InputError("unknown_column", detail, "/categorical")
    return pl.DataFrame(columns)


def _check_size(features: pl.DataFrame, spec: LabelledSpec) -> None:
    if features.height < MIN_ROWS:
        raise InputError(
            "too_few_rows",
            f"There are too few rows to train and test a classifier: {features.height} have a value of "
            f"'{spec.target}', and at least {MIN_ROWS} must.",
            "/target",
        )
    width = sum(
        min(column.n_unique(), MAX_LEVELS)
        if is_category(column, spec.categorical)
        else 1 + column.has_nulls()
        for column in features
    )
    if width > MAX_COLUMNS or width * features.height > MAX_CELLS:
        raise InputError(
            "too_large",
            f"The features make {width:,} columns (one for each level of a category) of {features.height:,} "
            f"rows. The limits are {MAX_COLUMNS:,} columns and {MAX_CELLS:,} cells. Use fewer of either.",
            "/features",
        )


def _classes(target: pl.Series) -> list[str]:
    count = target.n_unique()
    if count == 1:
        raise InputError(
            "single_class",
            f"'{target.name}' has a single class, '{as_labels(target)[0]}', so there is nothing to tell "
            "apart. Use data with at least two classes.",
            "/target",
        )
    if count > MAX_CLASSES:
        raise InputError(
            "too_many_classes",
            f"'{target.name}' has {count:,} different values, and a classifier takes at most {MAX_CLASSES} "
            "classes. Merge them into fewer, or fit a regression if they are amounts.",
            "/target",
        )
    return levels_of(target)


def _key_column(table: pl.DataFrame, name: str, labelled: pl.Series, pointer: str) -> pl.Series:
    column = named_column(table, name, pointer)
    if (gaps := column.is_null() & labelled).any():
        raise InputError(
            "missing_values",
            f"'{name}' is empty in {gaps.sum():,} rows (first in row {first_row(gaps)}), so they belong on "
            "neither side of the split. Fill them in or filter them out.",
            pointer,
        )
    return column.filter(labelled)


def _times(table: pl.DataFrame, spec: LabelledSpec, labelled: pl.Series) -> Ints | None:
    if not isinstance(spec.split_by, ByTime):
        return None
    column = _key_column(table, spec.split_by.time, labelled, "/split_by")
    if not (column.dtype.is_numeric() or _reads_as_time(column)):
        detail = (
            f"'{column.name}' holds neither dates nor numbers, so it has no order in time. "
            "Split by it as a group."
        )
        raise InputError("wrong_type", detail, "/split_by")
    return _combinations([column], "/split_by")


def _combinations(columns: list[pl.Series], pointer: str) -> Ints:
    """The rank of each row's combination of values."""
    codes = np.zeros(len(columns[0]), dtype=np.int64)
    for ranks in map(rank_codes, columns):
        codes = np.unique(codes * (ranks.max() + 1) + ranks, return_inverse=True)[1]
    if not codes.any():
        names = listed(column.name for column in columns)
        detail = (
            f"All the rows have a single value of {names}, so it cannot divide them. Choose another column."
        )
        raise InputError("single_group", detail, pointer)
    return codes


def _named_clusters(table: pl.DataFrame, spec: LabelledSpec, labelled: pl.Series) -> Clusters | None:
    if isinstance(spec.split_by, ByGroup):
        if isinstance(spec.clusters, list):
            detail = "`clusters` and a `split_by` group both say which rows stay together. Keep one of them."
            raise InputError("invalid_option", detail, "/clusters")
        names, pointer = [spec.split_by.group], "/split_by"
    elif isinstance(spec.clusters, list):
        names, pointer = spec.clusters, "/clusters"
    else:
        return None
    return Clusters(
        _combinations([_key_column(table, name, labelled, pointer) for name in names], pointer), names
    )


def _found_clusters(
    table: pl.DataFrame, features: pl.DataFrame, spec: LabelledSpec, labels: Ints
) -> Clusters:
    """Searches the distinct rows for clusters. Duplicates stay together even if it finds none."""
    # A category's levels recur by their nature, so only an amount can show that rows are copies.
    amounts = [column for column in features if not is_category(column, spec.categorical)]
    copies = copy_sets(features, labels, amounts)
    sets = np.arange(len(labels)) if copies is None else copies
    originals = np.unique(sets, return_index=True)[1]
    others = pl.DataFrame([column for column in table if column.name != spec.target])
    found = find_clusters(others[originals], spec.features, spec.categorical, labels[originals])
    return Clusters(found.codes[sets], found.columns) if found else Clusters(sets, [])


def _clusters(
    table: pl.DataFrame, features: pl.DataFrame, spec: LabelledSpec, labels: Ints
) -> tuple[Clusters, list[Finding]]:
    labelled = table.get_column(spec.target).is_not_null()
    clusters = named = _named_clusters(table, spec, labelled)
    if clusters is None and spec.clusters == "auto":
        clusters = _found_clusters(table.filter(labelled), features, spec, labels)
    clusters = clusters or Clusters(np.arange(len(labels)), [])
    if named or not clusters.columns:
        return clusters, []
    finding = Finding(
        code="clustered_rows",
        severity="info",
        detail=f"Rows that match in {listed(clusters.columns)} seem to come from one case, as the people in "
        f"one accident do. The {len(labels):,} rows make {clusters.count:,} such clusters. Only a split by "
        "time can divide one, and the intervals allow for them.",
        advice="If other columns say which rows are one case, list them in `clusters`. If new rows will come "
        "from these same clusters, set `clusters` to 'none'.",
    )
    return clusters, [finding]


def _dropped(target: pl.Series, spec: LabelledSpec) -> list[Finding]:
    if not target.has_nulls():
        return []
    gaps = f"'{target.name}' is empty in {target.null_count():,} rows"
    if spec.missing == "error":
        raise InputError(
            "missing_values",
            f"{gaps} (first in row {first_row(target.is_null())}). Fill them in, or set `missing` to 'drop'.",
            "/target",
        )
    advice = "The scores describe the labelled rows, which may differ from the others."
    return [
        Finding(code="rows_dropped", severity="info", detail=f"{gaps}, which were left out.", advice=advice)
    ]


def labelled_table(table: pl.DataFrame, spec: LabelledSpec) -> LabelledTable:
    """Checks a table against a spec that has been through `resolve_split`, and reads its labelled rows."""
    target = named_column(table, spec.target, "/target")
    labelled = target.is_not_null()
    features = _feature_table(table, spec).filter(labelled)
    findings = _dropped(target, spec)
    _check_size(features, spec)
    classes = _classes(target.drop_nulls())
    labels = class_codes(target.drop_nulls(), classes)
    times = _times(table, spec, labelled)
    clusters, found = _clusters(table, features, spec, labels)
    return LabelledTable(
        features=features,
        classes=classes,
        labels=labels,
        rows=np.flatnonzero(labelled.to_numpy()),
        clusters=clusters,
        times=times,
        findings=[*findings, *found],
    )


def class_codes(target: pl.Series, classes: Sequence[str]) -> Ints:
    return as_labels(target).replace_strict(classes, range(len(classes)), return_dtype=pl.Int64).to_numpy()
