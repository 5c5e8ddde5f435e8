import numpy as np
import polars as pl
import pytest

from riskfit.analyses.study.spec import StudySpec, plainest_family
from riskfit.errors import InputError
from riskfit.model.build import build_design
from riskfit.model.encoding import observe
from riskfit.model.spec import RegressionSpec

INF = np.inf
TIMES = [3.0, 8.0, 1.0, 9.0, 4.0, 6.0]
FLAGS = [0, 1, 0, 1, 1, 0]


def build(formula, family="weibull", **columns):
    return build_design(pl.DataFrame(columns), RegressionSpec(formula=formula, family=family))


def bounds(built):
    known = built.observations.known
    return list(zip(known.lower.tolist(), known.upper.tolist(), strict=True))


def refusal(*arguments, **columns):
    with pytest.raises(InputError) as caught:
        build(*arguments, **columns)
    return caught.value


def warnings(built):
    return {each.code: each for each in built.findings if each.severity != "info"}


@pytest.mark.parametrize(
    "codes",
    [[0, 1, -1, 2], [0.0, 1.0, -1.0, 2.0], ["none", "Right", "left ", "interval"], ["0", "1", "-1", "2"]],
)
@pytest.mark.parametrize("family", ["weibull", "poisson"])
def test_codes_are_those_of_brms_and_no_censored_value_is_left_as_an_outcome(codes, family):
    table = {"y": [5, 3, 2, 1], "c": codes, "end": [None, None, None, 4]}
    built = build("y | cens(c, y2 = end) ~ 1", family, **table)
    assert bounds(built) == [(5, 5), (3, INF), (-INF, 2), (1, 4)]
    assert np.isnan(built.observations.response).tolist() == [False, True, True, True]
    assert observe(built.design, pl.DataFrame(table)).known.kind.tolist() == [0, 2, 1, 3]


def test_text_holds_its_own_limits():
    texts = ["0", "5+", ">=5", "5 or more", ">5", "<5", "≤ 5", "2-4", "0 to 2", "Under 3"]
    above, whole = [(4, INF)] * 3 + [(5, INF)], [(-INF, 4), (-INF, 5), (1, 4), (-INF, 2), (-INF, 2)]
    assert bounds(build("y ~ 1", "poisson", y=texts)) == [(0, 0), *above, *whole]
    amounts = build("y ~ 1", "lognormal", y=["1.5", "<0.2", "1e3+", "2–4"])
    assert bounds(amounts) == [(1.5, 1.5), (-INF, 0.2), (1000, INF), (2, 4)]
    assert bounds(build("y ~ 1", "gaussian", y=["-1", "<-2.5", "-3--1"])) == [
        (-1, -1),
        (-INF, -2.5),
        (-3, -1),
    ]


@pytest.mark.parametrize(
    ("formula", "family", "columns", "code", "words"),
    [
        ("y ~ 1", "poisson", {"y": ["1", "5+", "many"]}, "bad_censoring", "'many' in row 3"),
        ("y ~ 1", "poisson", {"y": ["1", "2.5+"]}, "response_out_of_support", "row 2"),
        ("y ~ 1", "poisson", {"y": ["1", "0+"]}, "bad_censoring", "says nothing"),
        ("y ~ 1", "poisson", {"y": ["1", "<0"]}, "bad_censoring", "never below"),
        ("y ~ 1", "poisson", {"y": ["1", "200000+"]}, "bad_censoring", "100,000"),
        ("y | cens(c) ~ 1", "poisson", {"y": ["1", "5+"], "c": [1, 0]}, "bad_censoring", "Leave cens() out"),
        ("y | cens(s) ~ 1", "weibull", {"y": [1, 2], "s": [1, 2]}, "bad_censoring", "'2' in row 2"),
        ("y | cens(c) ~ 1", "weibull", {"y": [0, 2], "c": [0, 1]}, "response_out_of_support", "max(y, 0.5)"),
        ("y | se(vi) ~ 1", "gaussian", {"y": [1, 2], "vi": [1, 1]}, "bad_se", "se(sqrt(vi))"),
        (
            "y | cens(s) ~ 1",
            "weibull",
            {"y": [1, 2], "s": ["dead", "alive"]},
            "bad_censoring",
            "lack the event",
        ),
        (
            "y | cens(c, e) ~ 1",
            "weibull",
            {"y": [1, 2], "c": [0, 2], "e": [1, None]},
            "bad_censoring",
            "row 2",
        ),
        ("y | cens(c) ~ 1", "weibull", {"y": [1, 2], "c": [0, None]}, "missing_values", "'c' in row 2"),
        ("y | cens(c) ~ 1", "student", {"y": [1, 2], "c": [0, 1]}, "censoring_not_allowed", "weibull"),
        ("y | se(s) ~ 1", "gamma", {"y": [1, 2], "s": [1, 1]}, "se_not_allowed", "logarithms"),
        ("y | se(s) ~ 1", "gaussian", {"y": [1, 2], "s": [1, 0]}, "bad_se", "row 2"),
        ("y | se(s, sigma=TRUE) ~ 1", "gaussian", {"y": [1, 2], "s": [1, 1]}, "unsupported", "(1 | study)"),
    ],
)
def test_bad_input_is_refused_with_its_place(formula, family, columns, code, words):
    error = refusal(formula, family, **columns)
    assert (error.code, words in error.detail) == (code, True), error.detail


@pytest.mark.parametrize(
    ("code", "name", "values"),
    [
        *((name, name, FLAGS) for name in ("event", "status", "DEATH_EVENT", "hasFailed", "not_censored")),
        ("died", "died", [bool(each) for each in FLAGS]),
        ("died == 1", "died", FLAGS),
        ("1 - censored", "censored", [1 - each for each in FLAGS]),
        ('fate == "died"', "fate", [["home", "died"][each] for each in FLAGS]),
    ],
)
def test_a_column_that_marks_the_event_is_refused_and_both_ways_out_work(code, name, values):
    error = refusal(f"t | cens({code}) ~ 1", t=TIMES, **{name: values})
    assert error.code == "censoring_reversed"
    flipped, confirmed = (
        error.detail.removesuffix(".").split("Write ")[1].split(" or, if it is right as it stands, ")
    )
    for written, expected in ((flipped, [1 - each for each in FLAGS]), (confirmed, FLAGS)):
        built = build(f"t | {written} ~ 1", t=TIMES, **{name: values})
        assert (np.isnan(built.observations.response).tolist(), warnings(built)) == (expected, {})


@pytest.mark.parametrize(
    ("code", "name"),
    [("censored", "censored"), ("c", "c"), ("1 - died", "died"), ("status != 1", "status"), ("t >= 8", "d")],
)
def test_a_plain_coding_passes_with_its_counts_stated(code, name):
    built = build(f"t | cens({code}) ~ 1", t=TIMES, **{name: FLAGS})
    (tally,) = built.findings
    censored = np.isnan(built.observations.response).sum()
    assert tally.severity == "info"
    assert f"{6 - censored} had the event at the time given; {censored} had not" in tally.detail


@pytest.mark.parametrize(("code", "values"), [("d", FLAGS), ("d == 2", [1 + each for each in FLAGS])])
def test_a_name_that_says_nothing_gets_a_warning_with_the_other_reading(code, values):
    found = warnings(build(f"t | cens({code}) ~ 1", t=TIMES, d=values))["check_censoring"]
    other = build(found.next_model["formula"], t=TIMES, d=values)
    assert np.isnan(other.observations.response).tolist() == [not each for each in FLAGS]


def test_a_pile_of_events_at_the_end_of_follow_up_gives_a_misnamed_column_away():
    times = np.random.default_rng(0).exponential(300, 80).clip(max=365)
    assert refusal("t | cens(cens) ~ 1", t=times, cens=times < 365).code == "censoring_reversed"
    assert not warnings(build("t | cens(cens) ~ 1", t=times, cens=times == 365))


COUNTS = np.random.default_rng(0).poisson(3.5, 200)
FIVE_OR_MORE = [(each, each) if each < 5 else (4, INF) for each in COUNTS]


@pytest.mark.parametrize(
    "code", ["capped", "flag", "injuries_5plus", "y >= 5", 'ifelse(flag, "right", "none")']
)
def test_flagged_counts_at_a_cap_that_no_other_reaches_take_it_in(code):
    table = {"y": COUNTS.clip(max=5), **dict.fromkeys(["capped", "flag", "injuries_5plus"], COUNTS >= 5)}
    built = build(f"y | cens({code}) ~ 1", "poisson", **table)
    assert (bounds(built), warnings(built)) == (FIVE_OR_MORE, {})
    assert '"5 or more"' in {each.code: each for each in built.findings}["capped_count"].detail
    # A fold of censored rows alone is read as the training rows were.
    assert set(observe(built.design, pl.DataFrame(table).filter("flag")).known.lower) == {4}


@pytest.mark.parametrize("y", [COUNTS.clip(max=4), [str(each) if each < 5 else "5+" for each in COUNTS]])
def test_a_flagged_cap_may_be_coded_as_in_brms_or_as_text(y):
    built = build("y | cens(flag) ~ 1", "poisson", y=y, flag=COUNTS >= 5)
    assert (bounds(built), [each.code for each in built.findings]) == (FIVE_OR_MORE, ["censored_rows"])


def test_several_caps_get_a_warning_whose_next_model_takes_them_in():
    caps = np.resize([3, 5], 200)
    table = {"y": COUNTS.clip(max=caps), "capped": caps <= COUNTS}
    found = warnings(build("y | cens(capped) ~ 1", "poisson", **table))["ambiguous_cap"]
    cured = build(found.next_model["formula"], "poisson", **table)
    assert bounds(cured) == [
        (y, y) if y < cap else (cap - 1, INF) for y, cap in zip(COUNTS, caps, strict=True)
    ]
    assert not warnings(cured)


@pytest.mark.parametrize(("code", "limits"), [("censored", [0.8]), ("ppm <= 0.8", [0.8]), ("nd", [0.5, 0.8])])
def test_a_flag_for_a_detection_limit_is_not_read_as_a_ceiling(code, limits):
    amounts, limits = np.random.default_rng(0).lognormal(size=200), np.resize(limits, 200)
    table = {"ppm": amounts.clip(limits), "censored": amounts < limits, "nd": amounts < limits}
    error = refusal(f"ppm | cens({code}) ~ 1", "lognormal", **table)
    written = error.detail.split("write ")[1].split(" or, if")[0]
    built = build(f"ppm | {written} ~ 1", "lognormal", **table)
    assert (built.observations.known.lower == -INF).tolist() == (amounts < limits).tolist()


@pytest.mark.parametrize(("name", "is_time"), [("claim_cost", False), ("days_to_claim", True), ("t", True)])
def test_a_capped_amount_is_no_time_and_its_flag_is_plain(name, is_time):
    y = np.random.default_rng(0).lognormal(size=100)
    built = build(f"{name} | cens(d) ~ 1", "lognormal", **{name: y.clip(max=2), "d": y > 2})
    assert (built.design.response.is_time, warnings(built)) == (is_time, {})


@pytest.mark.parametrize(
    ("y", "limit", "family"),
    [
        (COUNTS, 5, "poisson"),
        (COUNTS + 1, 5, "poisson"),
        (np.arange(200), 150, "weibull"),
        (COUNTS // 2, np.resize([1, 2, 3, 4], 200), "weibull"),
        (np.arange(1, 200) / 20, 5, "weibull"),
        (np.arange(-50, 150) / 20, 5, "gaussian"),
    ],
)
def test_a_study_tells_capped_counts_from_times(y, limit, family):
    table = pl.DataFrame({"y": y.clip(max=limit), "c": y >= limit})
    assert plainest_family(table, StudySpec(outcome="y", censored="c")) == family


def test_a_level_with_no_events_is_separation():
    built = build("t | cens(c) ~ f", t=TIMES, c=FLAGS, f=["a", "b", "a", "b", "a", "a"])
    assert "'b' have no events" in warnings(built)["separation"].detail
