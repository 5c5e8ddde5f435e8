import json
import subprocess
import sys
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from riskfit.analyses.classifiers.classifier import load_classifier
from riskfit.analyses.classifiers.predictions import QueryOptions, predict, rank_queries, uncertainty
from riskfit.analyses.predictions import PredictionOptions
from riskfit.errors import InputError
from tests.analyses.classifiers.generated import FEATURES, QUICK, codes, crashes, run

TABLE = crashes()
ROW = {"speed": 70.0, "night": True, "road": "rural", "noise": 0.0}


@pytest.fixture(scope="module")
def result():
    return run(TABLE, target="severity", parameters=QUICK)


def ask(result, rows, **options):
    return predict(result, pl.DataFrame(rows), PredictionOptions(**options), 0)


def chances(answer):
    return np.array([list(row.probabilities.values()) for row in answer.data])


_WITHOUT_LEARNERS = """
import json, sys
sys.modules.update(sklearn=None, optuna=None)
import polars as pl
import service.routes.classifiers, service.routes.hfacs, service.routes.predictions
from riskfit.analyses.classifiers.predictions import predict
from riskfit.jobs import Result
from riskfit.analyses.predictions import PredictionOptions

sample = json.load(sys.stdin)
frames = {name: pl.DataFrame(columns) for name, columns in sample["frames"].items()}
stored = Result({"classifier": sample["classifier"]}, frames)
answer = predict(stored, pl.DataFrame(sample["rows"]), PredictionOptions(new_groups="typical"), 0)
print([list(row.probabilities.values()) for row in answer.data])
"""


def test_a_classifier_stored_in_format_1_keeps_its_probabilities_where_scikit_learn_cannot_be_imported():
    """The sample holds all three algorithms; `expected` came from scikit-learn 1.9's own estimators."""
    sample = Path(__file__).with_name("format_1.json").read_text()
    printed = subprocess.check_output([sys.executable, "-c", _WITHOUT_LEARNERS], input=sample, text=True)
    np.testing.assert_allclose(json.loads(printed), json.loads(sample)["expected"], atol=1e-12)


def test_a_row_gets_the_same_answer_alone_and_in_a_batch_with_its_columns_in_any_order(result):
    batch = chances(ask(result, TABLE))
    np.testing.assert_allclose(chances(ask(result, TABLE[7].select(FEATURES[::-1]))), batch[7:8], atol=1e-12)
    np.testing.assert_allclose(batch.sum(axis=1), 1)


def test_an_unseen_level_is_refused_by_name(result):
    with pytest.raises(InputError, match=r"Row 2 has 'Rural' in 'road'.*Did you mean 'rural'"):
        ask(result, [ROW, ROW | {"road": "Rural"}])


def test_on_request_an_unseen_level_is_an_average_one_and_never_a_reference_level(result):
    answer = ask(
        result, [ROW | {"road": road} for road in ("track", "NA", "rural", "urban")], new_groups="typical"
    )
    new, *known = chances(answer)[:, 0]
    assert min(known) < new < max(known)
    assert np.abs(np.array(known) - new).min() > 1e-4
    assert "unseen_level" in codes(answer.findings)


@pytest.mark.parametrize(
    ("change", "code"),
    [
        ({"speed": 1e308}, "extrapolation"),
        ({"noise": None}, "filled_in"),
        ({"road": None}, "unseen_level"),
        ({"speed": None}, None),
        ({"night": 1, "speed": 70}, None),
    ],
)
def test_values_unlike_the_training_rows_get_a_finding_and_a_finite_answer(result, change, code):
    answer = ask(result, [ROW | change])
    assert codes(answer.findings) == ([code] if code else [])
    assert chances(answer).sum() == pytest.approx(1)


@pytest.mark.parametrize(
    ("rows", "options", "words"),
    [
        ([{"speed": 1.0}], {}, "lack the feature 'night'"),
        ([ROW | {"speed": "70"}, ROW | {"speed": "fast"}], {}, "row 2 has 'fast'"),
        ([ROW | {"speed": date(2020, 1, 1)}], {}, "'speed' must hold numbers"),
        ([ROW], {"aggregate": "sum"}, "no `aggregate`"),
        ([ROW], {"new_groups": "sample"}, "typical"),
        ([ROW], {"keep": ["id"]}, "no column 'id'"),
    ],
)
def test_a_question_that_cannot_be_answered_says_why(result, rows, options, words):
    with pytest.raises(InputError, match=words):
        ask(result, rows, **options)


def test_dates_codes_and_ids_can_be_features():
    table = TABLE.with_columns(
        day=pl.Series([date(2020, 1, 1) + timedelta(n) for n in range(600)]),
        report=pl.format("R{}", pl.int_range(600)),
    )
    fitted = run(table, features=["day", "site", "report"], categorical=["site"], algorithm="logistic")
    same = [ask(fitted, [{"day": date(2030, 1, 1), "site": site, "report": "new"}]) for site in (7, 7.0, "7")]
    assert same[0] == same[1] == same[2]
    assert "extrapolation" in codes(same[0].findings)


def test_the_three_strategies_disagree_as_their_definitions_say():
    probabilities = np.array([[0.5, 0.25, 0.25], [0.49, 0.49, 0.02], [0.45, 0.43, 0.12], [0.9, 0.05, 0.05]])
    firsts = [uncertainty(probabilities, name).argmax() for name in ("entropy", "margin", "least_confidence")]
    assert firsts == [0, 1, 2]


def test_queries_are_the_least_sure_of_the_rows_that_lack_a_label(result):
    pool = crashes(200, seed=3).with_columns(severity=pl.when(pl.int_range(200) < 50).then("severity"))
    queries = rank_queries(load_classifier(result), pool, QueryOptions(count=5, keep=["site"]))
    probabilities = chances(ask(result, pool))[50:]
    expected = np.argsort(np.sum(probabilities * np.log(probabilities), axis=1))[:5] + 51
    assert (queries.candidates, [query.row for query in queries.data]) == (150, expected.tolist())
    assert queries.data[0].keep == {"site": pool["site"][queries.data[0].row - 1]}
