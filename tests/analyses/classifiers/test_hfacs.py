from collections import Counter
from dataclasses import replace

import polars as pl
import pytest
from scipy.stats import beta

from riskfit.analyses.classifiers.hfacs import (
    HfacsQuestion,
    columns_by_node,
    hfacs_report,
    node_paths,
    taxonomy,
)
from riskfit.errors import InputError
from riskfit.examples import EXAMPLES, FACTORS
from tests.analyses.classifiers.generated import codes, run

TABLE = pl.DataFrame(
    {
        "slip": [1, 1, 0, 0, 0, 0],
        "lapse": ["x", None, "X", None, None, None],
        "fog": [False, False, False, True, True, False],
        "never": [0] * 6,
        "fatal": [1, 0, 1, 1, None, 0],
        "harm": ["many", "none", "one", "one", None, "none"],
    }
)
MAPPING = {
    "slip": "skill_based_error",
    "lapse": "Skill-based errors",
    "fog": ["physical_environment", "me_weather"],
    "never": "violations",
}


def report(**question):
    return hfacs_report(TABLE, HfacsQuestion(**{"mapping": MAPPING, "outcome": "fatal", **question}))


def by_id(factors):
    return {factor.id: factor for factor in factors}


def test_the_frameworks_have_their_published_shapes():
    shapes = [Counter(path[-1].rank for path in node_paths(one.children)) for one in taxonomy().data]
    assert shapes == [{"level": 4, "group": 5, "category": 19}, {"level": 4, "group": 10, "category": 34}]


def test_every_id_and_name_leads_to_its_own_node():
    for path in node_paths(taxonomy().data):
        for name in (path[-1].id, path[-1].name, *path[-1].other_names) if len(path) > 1 else ():
            assert list(columns_by_node({"flag": name})) == [node.id for node in path[1:]]


def test_the_names_of_a_published_study_each_lead_to_a_category_of_their_own():
    names = (
        "adverse mental state, adverse physiological state, crew resource management, "
        "dated/uncertified equipment, decision error, exceptional violation, fail to correct known problem, "
        "inaccessible, inadequate design, inadequate documentation, inadequate supervision, "
        "inappropriate operations, infraction, lighting, operational process, perceptual error, "
        "personal readiness, physical environment, physical/mental limitations, "
        "plan inappropriate operation, resource management, routine, routine violation, rule, skill, "
        "skill-based error, supervisory violation, technological environment, training, uncorrected problem"
    )
    found = {name: list(columns_by_node({"flag": name}))[-1] for name in names.split(", ")}
    assert len(set(found.values())) == 30
    assert (found["routine"], found["routine violation"]) == ("me_routine_violation", "routine_violation")
    assert (found["skill"], found["skill-based error"]) == ("me_skill_technique", "skill_based_error")


def test_a_row_counts_once_however_many_of_a_categorys_columns_it_cites():
    found = report(level=0.9)
    skill = by_id(found.categories)["skill_based_error"]
    assert (skill.rows, skill.frequency, skill.fatal_rows, skill.importance) == (3, 0.5, 2, None)
    assert (skill.fatal_share.lower, skill.fatal_share.upper) == pytest.approx(beta(2.5, 1.5).interval(0.9))
    assert {name: level.rows for name, level in by_id(found.levels).items()} == {
        "unsafe_acts": 3,
        "preconditions": 2,
        "me_working_conditions": 2,
    }


def test_an_unknown_outcome_is_not_counted_as_survival():
    found = report()
    assert by_id(found.categories)["physical_environment"].fatal_share.mean == pytest.approx(1.5 / 2)
    assert {"missing_outcomes", "missing_flags"} < set(codes(found.findings))


def test_a_factor_that_is_never_cited_has_no_fatal_share():
    assert by_id(report().groups)["violations"].fatal_share is None


def test_several_labels_can_count_as_fatal():
    assert report(outcome="harm", event=["one", "many"]).categories == report(event=1).categories


@pytest.mark.parametrize(
    ("question", "words"),
    [
        ({"mapping": {"slip": "decison_error"}}, "Did you mean 'decision_error'"),
        ({"mapping": {"slp": "decision_error"}}, "Did you mean 'slip'"),
        ({"mapping": {"harm": "decision_error"}}, "row 1 has 'many'"),
        ({"outcome": "harm"}, "Set `event`.*'many', 'none', 'one'"),
        ({"outcome": "lapse"}, "empty in 4 rows and fatal in all the others"),
        ({"event": "died"}, "never has the value 'died'"),
    ],
)
def test_a_question_that_cannot_be_answered_says_why(question, words):
    with pytest.raises(InputError, match=words):
        report(**question)


def test_importance_follows_the_true_effects_and_shuffles_a_categorys_columns_together():
    table = EXAMPLES["occurrences"].table().with_columns(twin=pl.col("violation"), unused=pl.col("violation"))
    result = run(table, features=[*FACTORS, "twin"], algorithm="logistic")
    mapping = {
        "violation": "routine_violation",
        "twin": "exceptional_violation",
        "inadequate_supervision": "inadequate_supervision",
        "unused": "me_infraction",
    }
    found = hfacs_report(table, HfacsQuestion(mapping=mapping, outcome="fatal"), result)
    categories, both = by_id(found.categories), by_id(found.groups)["violations"].importance
    assert both.lower > categories["routine_violation"].importance.importance > 0
    assert abs(categories["inadequate_supervision"].importance.importance) < 0.005
    assert categories["me_infraction"].importance is None
    without_clusters = replace(
        result, frames={**result.frames, "held_out": result.frame("held_out", ["row"])}
    )
    assert hfacs_report(table, HfacsQuestion(mapping=mapping, outcome="fatal"), without_clusters) == found
