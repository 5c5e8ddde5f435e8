from harness.serving import riskfit


def test_a_key_made_beside_a_running_service_works_until_it_is_revoked(service):
    made = riskfit("keys", "create", "--project", "roads team", "--read-only", "--data-dir", service.data_dir)
    key = made.stdout.removesuffix("\n")
    with service.client(key) as api:
        assert api.get("/v1/jobs").status_code == 200
        assert api.post("/v1/datasets", json={"rows": [{"x": 1}]}).status_code == 403

        listing = riskfit("keys", "list", RISKFIT_DATABASE_URL=service.database_url).stdout
        assert key not in listing
        [line] = [line for line in listing.splitlines() if "roads team" in line]
        assert "read-only" in line

        assert riskfit("keys", "revoke", line.split()[0], "--data-dir", service.data_dir).returncode == 0
        assert api.get("/v1/jobs").status_code == 401


def test_a_mistyped_data_directory_is_not_taken_for_an_empty_one(tmp_path):
    refused = riskfit("keys", "list", "--data-dir", tmp_path / "typo")
    assert refused.returncode == 1
    assert "holds no database" in refused.stderr
    assert not (tmp_path / "typo").exists()
