import resource
import socket
from collections import Counter
from contextlib import ExitStack

import pytest


@pytest.mark.parametrize(("hard_limit", "most"), [(2048, 260), (256, 27)])
def test_streams_meet_their_limit_before_the_api_runs_out_of_files(deployment, gate, hard_limit, most):
    ours = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    if ours < 2048:
        pytest.skip("This machine allows too few open files.")
    url = deployment.start_api(max_streams=260)
    api = deployment.apis.pop(url)
    # The API is still importing.
    resource.prlimit(api.pid, resource.RLIMIT_NOFILE, (256, hard_limit))
    project, other = deployment.project(url), deployment.project(url)
    path = f"/v1/jobs/{project.submit(until=str(gate))}/events"
    statuses = Counter()
    with ExitStack() as connections:
        for _ in range(280):
            connection = socket.create_connection((project.base_url.host, project.base_url.port), timeout=60)
            connections.enter_context(connection)
            connection.sendall(
                f"GET {path} HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer {project.key}\r\n\r\n".encode()
            )
            statuses[connection.recv(12)[-3:]] += 1
        assert statuses == {b"200": most, b"429": 280 - most}
        assert project.get("/v1/jobs").is_success
        assert other.post("/v1/datasets", content=b"x\n1\n").status_code == 201
    api.terminate()
