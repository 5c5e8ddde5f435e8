import signal
import stat

import psycopg
import pytest
import redis

from riskfit.toolchain import POSTGRES_VERSION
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


@pytest.mark.parametrize(("step", "cure"), [(-1, "riskfit backup"), (1, "Upgrade this one")])
def test_a_cluster_of_another_version_is_left_alone_with_the_way_forward(tmp_path, step, cure):
    server = Postgres(tmp_path / "postgres")
    server.directory.mkdir()
    (server.directory / "PG_VERSION").write_text(f"{POSTGRES_VERSION + step}\n")
    with pytest.raises(StackError, match=f"made by Postgres {POSTGRES_VERSION + step}.*{cure}"):
        server.start()
    assert [path.name for path in tmp_path.rglob("*")] == ["postgres", "PG_VERSION"]


def test_a_servers_log_is_kept_short(postgres):
    with psycopg.connect(postgres.url, autocommit=True) as connection:
        connection.execute(
            "do $$ begin for i in 1..300 loop raise log '%', repeat('x', 9999); end loop; end $$"
        )
        postgres.tend()
        connection.execute("do $$ begin raise log 'the last word'; end $$")
    assert "the last word" in postgres.log.read_text()
    assert postgres.log.stat().st_size < 2**20


def test_redis_opens_no_port_and_restarts_at_the_same_url(tmp_path):
    with Redis(tmp_path / "redis") as server, redis.Redis.from_url(server.url) as client:
        assert client.config_get("port") == {"port": "0"}
        server.stop(signal.SIGKILL)
        server.start()
        assert client.ping()
