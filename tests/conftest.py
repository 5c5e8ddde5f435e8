import os

import pytest

from harness.serving import serving

# A developer's own settings must not point the tests at a real database or service.
for name in [name for name in os.environ if name.startswith("RISKFIT_")]:
    if name not in ("RISKFIT_CACHE_DIR", "RISKFIT_CONDA_CHANNEL", "RISKFIT_CPU_TARGET"):
        del os.environ[name]


@pytest.fixture(scope="session")
def service(tmp_path_factory):
    """One `riskfit serve` for the whole run. A test that breaks things starts its own with `serving`."""
    with serving(tmp_path_factory.mktemp("service") / "data") as running:
        yield running


@pytest.fixture(scope="session")
def api(service):
    with service.client() as client:
        yield client
