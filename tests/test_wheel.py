import zipfile
from pathlib import Path

from hatchling.builders.wheel import WheelBuilder

from harness.serving import serving
from service.stack.servers import Postgres, Redis

ROOT = Path(__file__).parents[1]


def unpacked_wheel(project, directory):
    [wheel] = WheelBuilder(str(project)).build(directory=str(directory), versions=["standard"])
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(directory / "site")
    return directory / "site"


def top_level(site):
    return {path.name for path in site.iterdir() if path.suffix != ".dist-info"}


def test_the_wheel_alone_fits_a_model_on_external_servers(tmp_path):
    site = unpacked_wheel(ROOT, tmp_path)
    assert top_level(site) == {"riskfit", "riskfit_client", "service", "workers"}
    with Postgres(tmp_path / "postgres") as postgres, Redis(tmp_path / "redis") as redis:
        settings = {
            "RISKFIT_DATABASE_URL": postgres.url,
            "RISKFIT_REDIS_URL": redis.url,
            "RISKFIT_API_KEY": "chosen",
        }
        with serving(tmp_path / "data", PYTHONPATH=str(site), **settings) as service, service.client() as api:
            job = api.fit(api.upload([{"y": 4}] * 50), {"formula": "y ~ 1", "family": "poisson"})
            [intercept] = api.get(f"/v1/jobs/{job['id']}/summary").json()["parameters"]
    assert intercept["lower"] < 1.386 < intercept["upper"]
    assert {path.name for path in (tmp_path / "data").iterdir()} == {"lock"}


def test_the_client_is_a_typed_distribution_of_its_own(tmp_path):
    site = unpacked_wheel(ROOT / "client", tmp_path)
    assert top_level(site) == {"riskfit_client"}
    assert (site / "riskfit_client/py.typed").exists()
