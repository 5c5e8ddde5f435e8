import pytest

from riskfit.charts.caveats import caveats, plain_sentences
from riskfit.charts.figures import band_name, value_name
from riskfit.charts.labels import called, labelled, parameter_called, relabelled
from riskfit.findings import Finding

LABELS = {"labels": {"x": "traffic", "speed": "limit", "top speed": "peak", "site": "road", "log": "diary"}}


@pytest.mark.parametrize(
    ("term", "words"),
    [
        ("log(x)", "log(traffic)"),
        ("x / `top speed`", "traffic / peak"),
        ("site:x", "road:traffic"),
        ("speed_limit", "speed_limit"),
        ("wind speed", "wind speed"),
    ],
)
def test_a_term_takes_the_labels_of_its_whole_columns(term, words):
    with labelled(LABELS):
        assert called(term) == words


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("b_log(x)", "b_log(traffic)"),
        ("b_zi_speed", "b_zi_limit"),
        ("b_site[x]:x", "b_road[x]:traffic"),
        ("sd_site__x", "sd_road__traffic"),
        ("b_top speed", "b_peak"),
        ("b_wind_speed", "b_wind_speed"),
    ],
)
def test_a_parameter_takes_labels_for_its_columns_but_not_its_levels(name, words):
    with labelled(LABELS):
        assert parameter_called(name) == words


def test_a_sentence_takes_labels_only_inside_quotation_marks():
    with labelled(LABELS):
        assert relabelled("The site's 'log(x)' and 'speed'.") == "The site's 'log(traffic)' and 'limit'."


def test_values_are_written_out_and_years_have_no_comma():
    values = [1986.0, 842594296.0, 1e-7, 0.27, 0.0]
    assert list(map(value_name, values)) == ["1986", "842,594,296", "0.0000001", "0.27", "0"]
    assert list(map(band_name, ["1980 to 1999", "900 to 20068"])) == ["1980 to 1999", "900 to 20,068"]


def test_a_caveat_keeps_its_facts_without_the_name_of_its_family():
    detail = "The outcomes scatter with 3.1 times the variance that this poisson model allows."
    found = Finding(code="overdispersion", severity="warning", detail=detail, advice="No other family suits.")
    (caveat,) = caveats([found])
    assert (caveat.detail, caveat.advice) == (detail.replace("poisson ", ""), "")
    assert plain_sentences("It was never seen. Set `where`.") == "It was never seen."


def test_the_models_that_a_study_spared_itself_are_told_under_the_methods_alone():
    detail, advice = "Varying slopes were not fitted.", "Nothing need be done."
    (caveat,) = caveats([Finding(code="models_left_out", severity="info", detail=detail, advice=advice)])
    assert caveat.is_about_methods
    assert not caveat.is_whole
