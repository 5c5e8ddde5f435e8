import pytest

from riskfit.engine.cores import cores


@pytest.fixture(autouse=True)
def three_cores(monkeypatch, tmp_path):
    monkeypatch.setenv("RISKFIT_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("RISKFIT_CORES", "3")


def test_holders_share_the_cores_and_the_next_one_gets_one_thread_without_waiting():
    with cores(most=1) as first, cores() as second, cores() as third:
        assert (first, second, third) == (1, 2, 1)
    with cores() as afterwards:
        assert afterwards == 3
