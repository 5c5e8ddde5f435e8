import signal
import stat

import psycopg
import pytest
import redis

from service.stack import StackError
from service.stack.servers import Postgres, Redis


def ask(postgres, statement):
    with psycopg.connect(postgres.url) as connection:
        return connection.execute(statement).fetchone()[0]


@pytest.fixture(scope="module")
def postgres(tmp_path_factory):
    """Under a parent of mode 0700, at a path too long for a socket, after an interrupted first start."""
    closed = tmp_path_factory.mktemp("closed")
    closed.chmod(0o700)
    directory = closed / ("it's a long ñame " * 9) / "postgres"
    (directory.with_name("postgres.draft") / "base").mkdir(parents=True)
    with Postgres(directory) as server:
        yield server
    assert stat.S_IMODE(closed.stat().st_mode) == 0o700
    assert not server.sockets.exists()


def test_postgres_is_utf8_and_reachable_only_through_a_private_socket(postgres):
    assert ask(postgres, "show server_encoding") == "UTF8"
    assert ask(postgres, "show listen_addresses") == ""
    assert stat.S_IMODE(postgres.sockets.stat().st_mode) == 0o700


@pytest.mark.parametrize("how", [None, signal.SIGKILL])
def test_postgres_keeps_its_data_however_it_is_stopped(postgres, how):
    with psycopg.connect(postgres.url) as connection:
        connection.execute("drop table if exists kept; create table kept as select 7 as seven")
    postgres.stop(how)
    postgres.start()
    assert ask(postgres, "select seven from kept") == 7


def test_a_cluster_of_another_version_is_refused_with_the_reason(tmp_path):
    server = Postgres(tmp_path / "postgres")
    with server:
        pass
    (server.directory / "PG_VERSION").write_text("12\n")
    with pytest.raises(StackError, match="initialized by PostgreSQL version 12"):
        server.start()


def test_redis_opens_no_port_and_restarts_at_the_same_url(tmp_path):
    with Redis(tmp_path / "redis") as server, redis.Redis.from_url(server.url) as client:
        assert client.config_get("port") == {"port": "0"}
        server.stop(signal.SIGKILL)
        server.start()
        assert client.ping()
