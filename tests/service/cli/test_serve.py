import os
import signal
import socket
import stat
import subprocess
import sys

import psutil

from harness.serving import riskfit, serving
from service.stack.data_directory import DataDirectory
from service.stack.processes import eventually
from service.stack.servers import Postgres


def living():
    """Each process's parent, by process ID."""
    processes = psutil.process_iter(["status", "ppid"])
    return {each.pid: each.info["ppid"] for each in processes if each.info["status"] != psutil.STATUS_ZOMBIE}


def descendants(pid, parents):
    children = {child for child, parent in parents.items() if parent == pid}
    return children.union(*(descendants(child, parents) for child in children))


def test_it_prints_where_it_is_and_keeps_the_key_private(service):
    key_file = service.data_dir / "api-key"
    assert eventually(lambda: f"running at {service.url}" in service.log.read_text(), 10)
    assert str(key_file) in service.log.read_text()
    assert service.key not in service.log.read_text()
    assert stat.S_IMODE(key_file.stat().st_mode) == 0o600


def test_a_second_start_on_one_directory_names_the_first(service):
    second = riskfit("serve", "--port=0", "--data-dir", service.data_dir)
    assert second.returncode == 1
    assert f"already running at {service.url}" in second.stderr


def test_a_port_in_use_is_named(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        refused = riskfit("serve", "--data-dir", tmp_path, RISKFIT_PORT=str(port))
    assert refused.returncode == 1
    assert f"Port {port} is in use" in refused.stderr


def test_an_unreachable_database_is_named_without_its_password(tmp_path):
    url = f"postgresql://me:hunter2@/riskfit?host={tmp_path}"
    refused = riskfit("serve", "--port=0", "--data-dir", tmp_path, RISKFIT_DATABASE_URL=url)
    assert refused.returncode == 1
    assert "RISKFIT_DATABASE_URL" in refused.stderr
    assert "hunter2" not in refused.stderr
    assert "Traceback" not in refused.stderr


def test_nothing_outlives_kill_9_or_ctrl_c_and_no_data_is_lost(tmp_path):
    data_dir = tmp_path / "data"
    with serving(data_dir) as first, first.client() as api:
        dataset = api.upload([{"x": 1}, {"x": 2}])
        family = descendants(first.process.pid, living())
        assert len(family) >= 4
        first.process.kill()
        assert eventually(lambda: not family & set(living()), 30)
    assert DataDirectory(data_dir).running() is None

    with serving(data_dir) as second, second.client(first.key) as api:
        postmaster = int((data_dir / "postgres/postmaster.pid").read_text().split()[0])
        os.kill(postmaster, signal.SIGINT)
        assert eventually(lambda: "Postgres stopped; starting it again" in second.log.read_text(), 30)
        assert eventually(
            lambda: api.get(f"/v1/datasets/{dataset['id']}").status_code == 200, 30, pause_s=0.2
        )

        family = descendants(second.process.pid, living())
        second.process.send_signal(signal.SIGINT)
        assert second.process.wait(60) == 0
        assert eventually(lambda: not family & set(living()), 5)
    assert not Postgres(data_dir / "postgres").sockets.exists()


INTERRUPTED_FINALISER = """
import signal, sys, time, weakref
from service.cli import app

@app.command()
def linger():
    weakref.finalize(set(), signal.raise_signal, signal.SIGINT)
    time.sleep(30)

app(["linger"])
"""


def test_an_interrupt_that_lands_in_a_finaliser_still_stops_a_command():
    assert subprocess.run([sys.executable, "-c", INTERRUPTED_FINALISER], check=False).returncode == 130
