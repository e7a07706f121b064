import os
import secrets
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "quick", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # each core has a test of its own

NO_PUBLIC_DATA = "the public data sets are not in ../shared/data"


def _fail_a_skip_in_ci(report):
    if os.environ.get("CI") == "true" and report.skipped and not hasattr(report, "wasxfail"):
        reason = report.longrepr[2]
        if NO_PUBLIC_DATA not in reason:
            report.outcome, report.longrepr = "failed", f"In CI a skip is a failure. {reason}"
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport():
    return _fail_a_skip_in_ci((yield))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report():
    return _fail_a_skip_in_ci((yield))


@pytest.fixture(scope="session")
def public_data():
    """The folder of public data sets, which is not part of the repository."""
    folder = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip(NO_PUBLIC_DATA)
    return folder


@pytest.fixture
def ledger(tmp_path):
    from loopledger.engine import Ledger

    with Ledger(tmp_path / "runs.db") as opened:
        yield opened


class PostgresServer:
    """A throwaway PostgreSQL server on loopback, with its data in `folder`."""

    def __init__(self, binaries, folder):
        self.binaries, self.folder = binaries, folder
        self.password = "Z" + secrets.token_hex(8)  # a chunk waits if it ends as a secret begins, and none ends so
        self.user = "postgres" if os.geteuid() == 0 else None  # the server refuses to run as root
        (folder / "password").write_text(self.password)
        if self.user:
            shutil.chown(folder, self.user)
            shutil.chown(folder / "password", self.user)
        self._run("initdb", "-U", "tests", "--pwfile=password", "-A", "scram-sha-256", "-E", "UTF8", "--locale=C", "-N")
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        with (folder / "data" / "postgresql.conf").open("a") as conf:
            # No test cuts the machine's power, so none can tell that commits are written but not synced.
            conf.write(f"listen_addresses='127.0.0.1'\nport={self.port}\nunix_socket_directories=''\nfsync=off\n")

    def _run(self, program, *arguments):
        command = [self.binaries / program, "-D", "data", *arguments]
        done = subprocess.run(command, cwd=self.folder, user=self.user, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr

    def start(self):
        self._run("pg_ctl", "start", "-l", "server.log")

    def stop(self):
        """Stop as a crash does: every connection is cut, and the next start recovers from the write-ahead log."""
        self._run("pg_ctl", "stop", "-m", "immediate")

    def restart(self):
        self.stop()
        self.start()

    def url(self, database="postgres"):
        return f"postgresql://tests:{self.password}@127.0.0.1:{self.port}/{database}"

    def sql(self, statement, parameters=None, database="postgres"):
        import psycopg

        with psycopg.connect(self.url(database), autocommit=True) as connection:
            cursor = connection.execute(statement, parameters)
            return cursor.fetchall() if cursor.description else None


def postgres_programs():
    """The folder that has them."""
    pytest.importorskip("psycopg", reason="psycopg is not installed (the `postgres` extra)")
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"), key=lambda path: float(path.parts[-3]))
    initdb = shutil.which("initdb") or (debian and debian[-1])
    if not initdb:
        pytest.skip("PostgreSQL is not installed (no initdb on PATH or in /usr/lib/postgresql)")
    return Path(initdb).resolve().parent


@pytest.fixture(scope="session")
def postgres_server():
    with tempfile.TemporaryDirectory(prefix="loopledger-postgres-") as folder:
        server = PostgresServer(postgres_programs(), Path(folder))
        server.start()
        yield server
        server.stop()


@pytest.fixture
def postgres_url(postgres_server):
    """The URL of an empty database, password included."""
    name = f"test_{secrets.token_hex(6)}"
    postgres_server.sql(f"CREATE DATABASE {name}")
    yield postgres_server.url(name)
    postgres_server.sql(f"DROP DATABASE {name} WITH (FORCE)")


@pytest.fixture(params=["sqlite", "postgres"])
def where(request, tmp_path):
    """A place for a new ledger that several processes can share: a SQLite path, then a PostgreSQL URL."""
    return request.getfixturevalue("postgres_url") if request.param == "postgres" else str(tmp_path / "runs.db")
