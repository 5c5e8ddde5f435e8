import pytest

from harness.deployment import deployed


@pytest.fixture(scope="session")
def deployment(tmp_path_factory):
    """One API and one worker that also know the toy kind. Tests keep apart by using their own projects."""
    with deployed(tmp_path_factory.mktemp("deployment")) as running:
        settings = {"webhook_hosts": "127.0.0.1", "webhook_retry_s": 0.05, "worker_concurrency": 2}
        running.start_api(**settings)
        running.start_worker(**settings)
        yield running


@pytest.fixture
def project(deployment):
    return deployment.project()


@pytest.fixture
def gate(tmp_path):
    """A toy job given this as `until` runs until the test touches it, or ends."""
    yield tmp_path / "gate"
    (tmp_path / "gate").touch()
