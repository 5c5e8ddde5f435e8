from tests.model.designs import TABLE, with_cell


def validate(api, dataset, **model):
    return api.post("/v1/jobs/validate", json={"dataset": dataset["id"], "model": model})


def test_a_resolved_model_can_be_posted_again(api):
    dataset = api.upload(TABLE)
    first = validate(api, dataset, formula="count ~ a*day + s(t) + (1 | b/g)", family="negbinomial").json()
    assert "b_a[B]:day" in first["parameters"]
    assert validate(api, dataset, **first["model"]).json()["model"] == first["model"]


def test_a_stray_word_in_an_uploaded_file_is_named_by_its_row(api):
    dataset = api.upload(with_cell("x", 17, "pending").write_csv().encode())
    answer = validate(api, dataset, formula="y ~ x", family="gaussian")
    assert (answer.status_code, answer.json()["code"]) == (422, "stray_text")
    assert "row 17" in answer.json()["detail"]


def test_a_mistyped_prior_is_pointed_at(api):
    priors = {"b_yaer": "normal(0, 1)"}
    answer = validate(api, api.upload(TABLE), formula="y ~ year", family="gaussian", priors=priors)
    assert answer.status_code == 422
    assert "Did you mean 'b_year'" in answer.json()["detail"]
    assert answer.json()["errors"][0]["pointer"].endswith("/priors/b_yaer")


def test_validation_finds_separation_unless_the_response_is_ignored(api):
    dataset = api.upload([{"y": int(x > 5), "x": x} for x in range(12)])
    for prior_only in (False, True):
        found = validate(api, dataset, formula="y ~ x", family="bernoulli", prior_only=prior_only).json()
        assert ("separation" in [each["code"] for each in found["findings"]]) != prior_only
