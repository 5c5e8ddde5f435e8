"""The fitted rows with any values in their gaps, as a table and as the model's matrices.

Every round needs both the candidates and the chosen values as matrices, and evaluating the formula afresh
would take longer than sampling. So whatever is the same each time is worked out once, and looked up.
"""

from collections.abc import Mapping, Sequence

import numpy as np
import polars as pl

from riskfit.analyses.regression.imputation.columns import Column
from riskfit.arrays import Ints
from riskfit.model.build import Built
from riskfit.model.design import Design
from riskfit.model.encoding import Encoder
from riskfit.model.families import FAMILIES
from riskfit.model.matrices import Matrices, Observations
from riskfit.model.rows import Rows
from riskfit.model.terms.kinds import kind_of
from riskfit.model.terms.term import Scope

# For each column with gaps, some rows' positions among its values.
Codes = Mapping[str, Ints]


def _encoder(design: Design, table: pl.DataFrame, positions: Ints) -> Encoder:
    return Encoder(FAMILIES[design.layout.family], design.variables, Rows(table, positions, design.types))


class Filling:
    def __init__(self, built: Built, first: pl.DataFrame, columns: Sequence[Column]) -> None:
        """`first` holds the fitted rows, with their gaps filled in somehow."""
        design, self._seen, self._table = built.design, built.observations, first
        self._values = {each.name: each.values.alias(each.name) for each in columns}
        encoder = _encoder(design, first, self._seen.rows)
        encoder.matrices(design.recipes, None)
        scope, variables = encoder.scope, design.variables
        changing = {key for key, each in variables.items() if self._values.keys() & set(each.columns)}
        changing |= {key for key, each in variables.items() if each.means and changing & {*each.means.group}}
        self._by_row = {key: values for key, values in scope.values.items() if key not in changing}
        self._members = {keys: own for keys, own in scope.groups.items() if changing.isdisjoint(keys)}
        self._by_value = {}
        for key in changing & scope.values.keys():
            if not (variable := variables[key]).means and len(variable.columns) == 1:
                values = self._values[variable.columns[0]]
                rows = Rows(values.to_frame(), np.arange(len(values)), design.types)
                self._by_value[key] = kind_of(variable).values(variable, Scope(variables, rows))
        self._reads_table = bool(changing - self._by_value.keys()) or any(
            recipe.offsets or recipe.penalised for recipe in design.recipes
        )

    def table(self, codes: Codes, rows: Ints | slice = slice(None)) -> pl.DataFrame:
        """Polars' own `with_columns` takes several times as long."""
        columns = self._table[rows].get_columns()
        return pl.DataFrame([self._values[x.name][codes[x.name]] if x.name in codes else x for x in columns])

    def observations(self, design: Design, codes: Codes, rows: Ints | slice = slice(None)) -> Observations:
        seen = self._seen
        table = self.table(codes, rows) if self._reads_table else pl.DataFrame()
        encoder = _encoder(design, table, seen.rows[rows])
        known, groups = encoder.scope.values, encoder.scope.groups
        known |= {key: values[rows] for key, values in self._by_row.items()}
        known |= {key: own[codes[design.variables[key].columns[0]]] for key, own in self._by_value.items()}
        groups |= {keys: (level[rows], names) for keys, (level, names) in self._members.items()}
        matrices = Matrices(encoder.matrices(design.recipes, None).predictors, seen.matrices.trials[rows])
        bounds = seen.bounds and seen.bounds[rows]
        return Observations(matrices, seen.response[rows], seen.weights[rows], seen.rows[rows], bounds)
