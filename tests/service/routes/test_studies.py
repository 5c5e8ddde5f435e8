import numpy as np
import polars as pl
import pytest
from scipy.special import expit

from harness.deployment import until
from harness.real_data import shared_file
from riskfit.examples import EXAMPLES

QUICK = {"sampler": {"seed": 1, "chains": 2, "draws": 500}}
GROUP = np.repeat(np.arange(20), 20)


def simulated(outcome, seed=1):
    """`outcome` takes the generator, a predictor and two standard normal effects for each row's group."""
    random = np.random.default_rng(seed)
    x = random.normal(size=len(GROUP))
    y = outcome(random, x, *random.normal(size=(2, 20))[:, GROUP])
    return pl.DataFrame({"y": y, "x": x, "g": [f"G{at}" for at in GROUP]})


def study(api, table, **roles):
    job = api.fit(api.upload(table), {"kind": "study", "outcome": "y", **roles}, **QUICK)
    found = api.get(job["links"]["study"]).json()
    (chosen,) = (each for each in found["models"] if each["job"] == found["recommended"])
    return found, chosen


def warnings(found):
    return [each["code"] for each in found["findings"] if each["severity"] != "info"]


def holds(estimate, truth):
    return estimate["lower"] <= truth <= estimate["upper"]


@pytest.mark.parametrize(
    ("outcome", "label"),
    [
        (lambda r, x, a, b: r.poisson(np.exp(1 + x / 3)), "poisson with partial pooling"),
        (lambda r, x, a, b: r.normal(x + a), "gaussian with partial pooling"),
        (lambda r, x, a, b: r.poisson(np.exp(1 + a / 2 + x * b / 2)), "poisson with varying slopes for x"),
        (lambda r, x, a, b: r.poisson(r.gamma(2, np.exp(1 + x / 3))), "negbinomial with partial pooling"),
        (
            lambda r, x, a, b: r.poisson(np.exp(2 + a / 2)) * (r.random(len(x)) > 0.3),
            "zero_inflated_poisson with partial pooling",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_model_that_made_the_data_is_recommended(api, outcome, label):
    found, chosen = study(api, simulated(outcome), group="g", predictors=["x"])
    assert chosen["label"] == label
    assert label in found["verdict"]
    assert {each["name"] for each in found["sensitivity"]["parameters"]} >= {"b_Intercept", "b_x"}
    assert found["reproduces_data"]
    assert not warnings(found)


def test_an_equal_score_does_not_excuse_intervals_that_are_too_narrow(api):
    found, chosen = study(
        api, EXAMPLES["yearly"].table(), outcome="accidents", exposure="flights", predictors=["new_rules"]
    )
    assert found["comparison"]["best"] is None
    assert (chosen["family"], chosen["findings"]) == ("negbinomial", [])


def test_the_effect_within_groups_is_given_where_the_treated_groups_differ_anyway(api):
    random = np.random.default_rng(3)
    site = np.repeat(np.arange(80), 5)
    risk = random.normal(0, 0.7, 80)[site]
    x = (random.logistic(size=400) < 3 * risk).astype(int)
    table = pl.DataFrame({"y": random.poisson(2 * np.exp(risk)), "x": x, "g": site})
    found, chosen = study(api, table, group="g", predictors=["x"])
    assert "group_mean(x, g)" in chosen["formula"]
    (effect,) = found["effects"]
    assert holds(effect["ratio"], 1)
    asked = api.post(f"/v1/jobs/{chosen['job']}/effects", json={"variable": "x", "from": 0, "to": 1}).json()
    assert effect["ratio"] == asked["ratio"]


def test_a_measure_that_cuts_injuries_but_kills_is_not_called_safe(api):
    counts = [400, 550, 50, 620, 280, 100]
    table = pl.DataFrame({"y": np.repeat([0, 1, 2] * 2, counts), "x": np.repeat([0, 1], 1000)})
    found, chosen = study(api, table, predictors=["x"], levels=[0, 1, 2])
    assert chosen["family"] == "sratio"
    assert found["effects"][0]["ratio"]["median"] == pytest.approx(2, abs=0.15)


def test_men_die_more_in_the_real_crashes(api):
    crashes = pl.read_csv(shared_file("data/nasscds.csv"), null_values="NA").filter(
        pl.col("injSeverity") <= 4
    )
    found, _ = study(api, crashes.select("sex", y="injSeverity"), predictors=["sex"], levels=[0, 1, 2, 3, 4])
    (effect,) = found["effects"]
    assert (effect["from"], effect["to"]) == ("f", "m")
    assert 1 < effect["ratio"]["lower"] < 4.89 / 3.66 < effect["ratio"]["upper"]
    assert "higher" in api.get(f"/v1/jobs/{found['job']}/report").text


def test_the_air_crash_study_gives_back_the_datas_own_shares(api):
    roles = {"outcome": "fatalities", "trials": "aboard", "time": "year", "group": "aircraft_manufacturer"}
    crashes = pl.read_csv(shared_file("data/aircrashes.csv"))
    found, chosen = study(api, crashes, **roles)
    assert found["reproduces_data"]
    for rows in (crashes, crashes.filter(pl.col("aboard") > 100)):
        asked = {"rows": rows.to_dicts(), "type": "mean", "aggregate": "sum"}
        (total,) = api.post(f"/v1/jobs/{chosen['job']}/predictions", json=asked).json()["data"]
        assert holds(total, rows["fatalities"].sum())
    assert [each["label"].removeprefix("binomial with ") for each in found["models"][:4]] == [
        *("complete pooling", "no pooling", "partial pooling", "varying slopes for year")
    ]


def test_slopes_do_not_win_by_soaking_up_overdispersion(api):
    roles = {"outcome": "incidents", "exposure": "service", "time": "year", "group": "type"}
    found, chosen = study(api, shared_file("data/ships.csv"), **roles, predictors=["period"])
    assert chosen["label"].startswith("negbinomial with partial pooling")
    assert "keeps the groups" in found["verdict"]
    assert "negbinomial with complete pooling" in [each["label"] for each in found["models"]]


def test_a_model_with_slopes_keeps_no_cure_that_was_needed_only_without_them(api):
    table = simulated(lambda r, x, a, b: r.poisson(r.gamma(5, np.exp(1 + a / 2 + x * b * 0.6) / 5)), 2)
    found, chosen = study(api, table, group="g", predictors=["x"])
    assert any(each["parameter_formulas"] and "slopes" in each["label"] for each in found["models"])
    assert chosen["label"] == "negbinomial with varying slopes for x"


def test_a_choice_that_rests_on_doubtful_scores_is_cross_validated(api):
    random = np.random.default_rng(2)
    x, site = np.tile([0, 1], 8), np.repeat(np.arange(8), 2)
    level, slope = random.normal([[-1], [0]], 0.6, (2, 8))[:, site]
    table = pl.DataFrame({"y": random.binomial(200, expit(level + slope * x)), "n": 200, "x": x, "g": site})
    found, chosen = study(api, table, trials="n", group="g", predictors=["x"])
    assert any("high_pareto_k" in [one["code"] for one in each["findings"]] for each in found["models"])
    assert next(each for each in found["comparison"]["data"] if each["job"] == chosen["job"])["reliable"]
    assert any(each["cross_validation"] for each in found["models"])
    assert "elpd is probably too favourable" not in api.get(f"/v1/jobs/{found['job']}/report").text


def test_a_monthly_study_has_a_season_and_gives_the_trend_for_a_year(api):
    random, month = np.random.default_rng(1), np.arange(96)
    rate = 80 * 0.93 ** (month / 12) * np.exp(0.3 * np.cos(month * np.pi / 6) + random.normal(0, 0.05, 96))
    months = [f"{2010 + at // 12}-{1 + at % 12:02}" for at in month]
    found, chosen = study(api, pl.DataFrame({"y": random.poisson(rate), "month": months}), time="month")
    assert chosen["formula"].endswith("+ season(month) + ar1(month)")
    assert 0.9 < found["trend"]["ratio"]["lower"] < 0.93 < found["trend"]["ratio"]["upper"] < 0.96
    assert holds(found["trend"]["difference"], 80 * (0.93**7 - 1) / 7)


def test_the_trend_of_a_few_days_is_over_those_days(api):
    y = np.random.default_rng(1).poisson(400 * np.geomspace(1, 1.5, 10))
    days = [f"2024-03-{day:02}" for day in range(1, 11)]
    trend = study(api, pl.DataFrame({"y": y, "day": days}), time="day")[0]["trend"]
    assert trend["over"] == "9 days"
    assert 1 < trend["ratio"]["lower"] < 1.5 < trend["ratio"]["upper"] < 2.5


def test_shocks_that_sites_share_are_no_trend_and_models_are_scored_on_later_years(api):
    random = np.random.default_rng(1)
    site, year = np.divmod(np.arange(160), 8)
    shocks = np.array([-0.2, 0.1, -0.15, 0, 0.15, -0.1, 0.2, 0.05])
    y = random.poisson(30 * np.exp(random.normal(0, 0.4, 20)[site] + shocks[year]))
    found, _ = study(api, pl.DataFrame({"y": y, "g": site, "year": 2010 + year}), time="year", group="g")
    assert holds(found["trend"]["ratio"], 1)
    assert found["method"] == "forward"


def test_quarters_are_a_time_and_codes_for_months_are_refused(api):
    at = np.arange(36)
    table = pl.DataFrame(
        {
            "y": np.random.default_rng(1).poisson(80 * 0.9 ** (at / 4)),
            "^q$": [f"{2010 + each // 4}-Q{1 + each % 4}" for each in at],
            "^code$": 202001 + at // 12 * 100 + at % 12,
            "unspaced": np.sqrt(at + 1),
        }
    )
    found, chosen = study(api, table, time="^q$")
    assert holds(found["trend"]["ratio"], 0.9)
    assert "season(`^q$`) + ar1(`^q$`)" in chosen["formula"]
    assert api.get(f"/v1/jobs/{found['job']}/report").status_code == 200
    assert "irregular_times" in warnings(study(api, table, time="unspaced")[0])
    model = {"kind": "study", "outcome": "y", "time": "^code$"}
    response = api.post("/v1/jobs", json={"dataset": api.upload(table)["id"], "model": model})
    assert (response.status_code, response.json()["errors"][0]["pointer"]) == (422, "/model/time")


def test_all_models_lose_the_same_rows_and_months_are_a_time(api):
    table = simulated(lambda r, x, a, b: r.binomial(9, 0.3, len(x))).head(100)
    table = table.with_columns(
        n=9,
        month=pl.Series([f"2020-{1 + at % 12:02}" for at in range(100)]),
        g=pl.when(pl.col("x") < 1).then("g"),
    )
    found, _ = study(api, table, trials="n", time="month", group="g", missing="drop")
    used = {api.get(f"/v1/jobs/{each['job']}/summary").json()["rows_used"] for each in found["models"]}
    assert used == {table["g"].count()}
    assert "rows_dropped" in [finding["code"] for finding in found["findings"]]


@pytest.mark.parametrize(
    ("roles", "pointer", "said"),
    [
        ({"group": "gg"}, "/model/group", "Did you mean 'g'"),
        ({"predictors": ["y"]}, "/model/predictors/0", "both `outcome` and `predictors`"),
        ({"time": "g"}, "/model/time", "not a time"),
        ({"outcome": "g"}, "/model/levels", "levels"),
        ({"trials": "x"}, "/model", "x"),
    ],
)
def test_a_bad_study_is_refused_before_it_is_queued(api, roles, pointer, said):
    dataset = api.upload(simulated(lambda r, x, a, b: r.poisson(3, len(x))).head(60))
    response = api.post(
        "/v1/jobs", json={"dataset": dataset["id"], "model": {"kind": "study", "outcome": "y"} | roles}
    )
    assert response.status_code == 422
    (error,) = response.json()["errors"]
    assert (error["pointer"], said in error["detail"]) == (pointer, True), error


def start_study(project, **sampler):
    table = simulated(lambda r, x, a, b: r.poisson(np.exp(1 + a / 2)))
    model = {"kind": "study", "outcome": "y", "group": "g"}
    return project.submit(
        {"dataset": project.store(table), "model": model, "sampler": {"seed": 1, **sampler}}
    )


def children(project, study_id):
    return project.get("/v1/jobs", params={"study": study_id}).json()["data"]


def test_a_waiting_study_holds_no_worker(project, gate):
    # This takes one of the two places, so a study that kept the other could never end.
    blocker = project.submit(until=str(gate))
    until(lambda: project.job(blocker)["status"] == "running")
    done = project.wait(start_study(project, chains=2, draws=400))
    assert (done["status"], project.job(blocker)["status"]) == ("succeeded", "running")
    assert [job["study"] for job in children(project, done["id"])] == [done["id"]] * 3

    assert project.delete(f"/v1/jobs/{done['id']}", params={"cascade": True}).status_code == 204
    assert [job["id"] for job in project.get("/v1/jobs").json()["data"]] == [blocker]


def test_cancelling_a_study_cancels_its_jobs_which_it_needs_until_then(project):
    study_id = start_study(project, chains=16, draws=20_000)
    child = until(lambda: children(project, study_id))[0]
    assert project.delete(f"/v1/jobs/{child['id']}").json()["code"] == "in_use"
    assert project.post(f"/v1/jobs/{study_id}/cancel").json()["status"] == "cancelled"
    statuses = [job["status"] for job in children(project, study_id)]
    assert "cancelled" in statuses
    assert not {"queued", "running"} & set(statuses)


@pytest.mark.parametrize(("levels", "rows", "spread"), [(120, 8, 0), (120, 8, 0.25), (20, 50, 0)])
def test_in_a_large_table_a_slope_is_fitted_only_if_it_seems_to_vary(api, levels, rows, spread):
    random, group = np.random.default_rng(4), np.repeat(np.arange(levels), rows)
    x, (level, slope) = random.normal(size=len(group)), random.normal(size=(2, levels))[:, group]
    y = random.poisson(np.exp(1 + level / 2 + x * (0.2 + spread * slope)))
    found, chosen = study(api, pl.DataFrame({"y": y, "x": x, "g": group}), group="g", predictors=["x"])
    assert chosen["label"] == f"poisson with {'varying slopes for x' if spread else 'partial pooling'}"
    assert any("slopes for x" in each["label"] for each in found["models"]) == bool(spread)
    assert any("'x' were not fitted" in each["detail"] for each in found["findings"]) != bool(spread)
