"""The guard of questions that make sense only of a regression and the table that it was fitted to."""

import polars as pl

from riskfit.errors import InputError
from riskfit.jobs import Parent
from riskfit.model.design import Design, stored_design


def training_design(parent: Parent, table: pl.DataFrame) -> Design:
    if parent.model["kind"] != "regression":
        detail = f"Job {parent.id} is a {parent.model['kind']} job. Ask this of a regression."
        raise InputError("not_a_regression", detail, "/parent")
    if not table.equals(parent.table()):
        detail = f"This question is about the data that job {parent.id} was fitted to. Give that dataset."
        raise InputError("other_dataset", detail, "/parent")
    return stored_design(parent.results)
