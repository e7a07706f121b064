import os
import traceback

import pytest

from loopledger.engine import Ledger
from loopledger.events.errors import BadInput
from loopledger.events.storage.url import parse, without_password
from loopledger.events.values import masking as secrets
from loopledger.events.values.masking import Secrets


@pytest.mark.parametrize(
    ("where", "shown"),
    [
        ("postgresql://u:hunter2@db.example:5433/runs", "postgresql://u@db.example:5433/runs"),
        (" postgres://u:hun%40t:er#2?@[::1]:1,b:2/runs\n", "postgres://u@[::1]:1,b:2/runs"),
        ("postgresql://h/r?password=hun@ter2&sslmode=require", "postgresql://h/r?sslmode=require"),
        ("postgresql://h/r?sslpassword=a&%70assword=b&passfile=/f", "postgresql://h/r?passfile=/f"),
        ("postgresql:///r?host=/run/postgresql&user=u@corp", "postgresql://u%40corp@%2Frun%2Fpostgresql/r"),
        ("postgresql://", "postgresql://"),
        ("runs.db", "runs.db"),
        ("data/host=a/postgresql.db", "data/host=a/postgresql.db"),
        (":memory:", ":memory:"),
    ],
)
def test_an_address_is_shown_without_its_password(where, shown):
    assert without_password(where) == shown


@pytest.mark.parametrize(
    "where",
    [
        "postgresql://u:hun@ter2@127.0.0.1:{port}/r",
        "postgresql://u:hun/ter2@127.0.0.1:{port}/r",
        "postgresql://u:hun@ter2?x@127.0.0.1:{port}/r",
        "postgresql://u:hun%ter2@127.0.0.1:{port}/r",
        "postgresql://u:hunter2",
        "postgresql://127.0.0.1:{port}?password=hun@ter2",
        "postgresql://127.0.0.1:{port}/r?password=hun&ter2",
        "postgresql://u:hunter2@127.0.0.1:{port}/r?colour=red",
        "postgresql:/u:hunter2@127.0.0.1:{port}/r",
        "postgresql+psycopg://u:hunter2@127.0.0.1:{port}/r",
        "POSTGRESQL://u:hunter2@127.0.0.1:{port}/r",
        "mysql://u:hunter2@127.0.0.1:{port}/r",
        "host=127.0.0.1 port={port} password=hunter2",
    ],
)
def test_a_malformed_address_is_refused_without_being_repeated(where, postgres_server, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    where = where.format(port=postgres_server.port)
    with pytest.raises(BadInput, match="Write it as postgresql://USER") as refusal:
        Ledger(where)
    said = "".join(traceback.format_exception(refusal.value)) + without_password(where)
    assert "ter2" not in said and ":hun" not in said
    assert os.listdir() == []


def test_a_short_password_is_a_secret_only_as_part_of_a_url(monkeypatch):
    monkeypatch.setattr(secrets, "_declared", {})
    for password in parse("postgresql://postgres:postgres@h/r?sslpassword=a%20long%20passphrase").passwords:
        secrets.declare(password, "ledger password")
    masked = Secrets().mask_text("postgres is at postgresql://u:postgres@h, a long passphrase")
    assert masked == "postgres is at postgresql://u:<secret:ledger password>@h, <secret:ledger password>"
