import pytest
from scipy import stats


def test_a_read_only_key_gets_the_exact_posterior(service):
    with service.client(service.new_key("clinic", read_only=True)) as api:
        body = {"events": 14, "trials": 60, "prior": "beta(3, 17)", "threshold": {"value": 0.25}}
        answer = api.post("/v1/proportions", json=body).json()
    assert (answer["alpha"], answer["beta"], answer["estimate"]["mean"]) == (17, 63, 17 / 80)
    assert answer["p_above_threshold"] == pytest.approx(stats.beta.sf(0.25, 17, 63))


def test_two_arms_give_the_first_against_the_second(api):
    threshold = {"direction": "below", "value": -0.05}
    body = {"events": 30, "trials": 300, "versus": {"events": 60, "trials": 300}, "threshold": threshold}
    effects = api.post("/v1/proportions", json=body).json()["effects"]
    assert effects["difference"]["mean"] == pytest.approx(-0.1, abs=0.002)
    assert (effects["nnt"]["direction"], round(effects["nnt"]["median"])) == ("benefit", 10)
    assert effects["p_threshold"] == pytest.approx(stats.norm.cdf(0.0493 / 0.0289), abs=0.005)


def test_no_events_in_a_small_arm_are_no_sign_of_harm(api):
    body = {"events": 0, "trials": 50, "versus": {"events": 10, "trials": 100_000}}
    answer = api.post("/v1/proportions", json=body).json()
    assert answer["effects"]["ratio"]["median"] < 1 < answer["effects"]["ratio"]["upper"]
    assert answer["estimate"]["median"] < answer["versus"]["estimate"]["median"]


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ({"events": 61}, "cannot be more than trials"),
        ({"events": -1}, "events"),
        ({"events": 0.5}, "events"),
        ({"prior": "normal(0, 1)"}, "beta(3, 17)"),
        ({"prior": "beta(0, 1)"}, "0.01"),
        ({"prior": "beta(nan, 1)"}, "finite"),
        ({"threshold": 25}, "Write 20% as 0.2"),
        ({"threshold": {"value": 0.8, "scale": "ratio"}}, "Add `versus`"),
        ({"versus": {"events": 9, "trials": 8}}, "versus"),
    ],
)
def test_a_bad_question_is_refused_with_its_cause(api, body, cause):
    response = api.post("/v1/proportions", json={"events": 14, "trials": 60} | body)
    assert response.status_code == 422
    assert cause in response.json()["detail"]
