"""PostgreSQL as it is deployed: behind a real PgBouncer, at its limit of connections, and with few rights."""

import secrets
import shutil
import socket
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import pytest

from loopledger.engine import BadInput, Ledger

from .test_log_contract import sql
from .test_postgres import Wire, at, counting

psycopg = pytest.importorskip("psycopg")


@contextmanager
def pgbouncer(server, url, **settings):
    program = shutil.which("pgbouncer") or shutil.which("pgbouncer", path="/usr/sbin")
    if not program:
        pytest.skip("PgBouncer is not installed")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    settings |= {"listen_addr": "127.0.0.1", "listen_port": port, "auth_type": "any", "unix_socket_dir": ""}
    config = server.folder / f"pgbouncer-{port}.ini"
    databases = f"* = host=127.0.0.1 port={server.port} user=tests password={server.password}"
    config.write_text(
        "\n".join(["[databases]", databases, "[pgbouncer]", *(f"{k} = {v}" for k, v in settings.items())])
    )
    with subprocess.Popen([program, "-q", config], user=server.user) as process:
        try:
            for _ in range(500):
                with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                    break
                time.sleep(0.01)
            yield type("Pooler", (), {"port": port, "url": url.replace(f":{server.port}/", f":{port}/")})
        finally:
            process.kill()


@pytest.mark.parametrize("mode", ["transaction", "statement"])
@pytest.mark.parametrize("round_robin", [0, 1])
def test_pooling_by_the_transaction_is_refused(postgres_server, postgres_url, mode, round_robin):
    with pgbouncer(postgres_server, postgres_url, pool_mode=mode, server_round_robin=round_robin) as pooler:
        with ThreadPoolExecutor(3) as pool:  # so that the pool has several connections to lend
            list(pool.map(lambda _: sql(pooler.url, "SELECT pg_sleep(0.1)"), range(3)))
        with pytest.raises(BadInput, match="Set its pool_mode to session"):
            Ledger(pooler.url)


def test_a_lost_connection_never_ends_another_clients(postgres_server, postgres_url):
    others = []

    def lend_its_backend_to_another_client():
        for each in wire.sockets[1:]:
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
        time.sleep(0.3)
        others.extend(psycopg.connect(pooler.url, autocommit=True) for _ in range(3))
        for other in others:
            other.execute("SELECT 1")

    with pgbouncer(postgres_server, postgres_url, pool_mode="session") as pooler:
        wire = Wire(pooler, pooler.url)
        with Ledger(wire.url) as ledger:
            assert ledger.run(counting(), deps=at(1, lend_its_backend_to_another_client)).state.n == 3
        for other in others:
            with other:
                assert other.execute("SELECT 1").fetchone() == (1,)
        for each in wire.sockets:
            each.close()


def run_together(url, count):
    together = threading.Barrier(count, timeout=60)
    with Ledger(url) as ledger, ThreadPoolExecutor(count) as pool:
        runs = pool.map(lambda _: ledger.run(counting(), deps=at(1, together.wait)), range(count))
        assert [run.state.n for run in runs] == [3] * count


def test_runs_share_the_connections_of_a_small_pool(postgres_server, postgres_url):
    with pgbouncer(postgres_server, postgres_url, pool_mode="session", default_pool_size=2) as pooler:
        run_together(pooler.url, 5)


def test_a_role_with_few_connections_and_no_right_to_the_control_data_can_run(postgres_server, postgres_url):
    role = f"tenant_{secrets.token_hex(4)}"
    sql(
        postgres_url,
        f"CREATE ROLE {role} LOGIN PASSWORD 'tenant' CONNECTION LIMIT 2; GRANT ALL ON SCHEMA public TO {role}",
    )
    sql(postgres_url, "REVOKE EXECUTE ON FUNCTION pg_control_system FROM PUBLIC")
    run_together(postgres_url.replace(f"tests:{postgres_server.password}", f"{role}:tenant"), 5)


def test_another_programs_events_further_down_the_search_path_are_left_alone(postgres_url):
    sql(postgres_url, "CREATE SCHEMA ours; CREATE TABLE public.events (title text)")
    for _ in range(2):
        with Ledger(f"{postgres_url}?options=-csearch_path%3Dours,public") as ledger:
            ledger.run(counting())
    assert sql(
        postgres_url, "SELECT count(DISTINCT run_id), (SELECT count(*) FROM public.events) FROM ours.events"
    ) == [(2, 0)]
