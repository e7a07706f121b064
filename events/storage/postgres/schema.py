"""The tables of a PostgreSQL ledger. They stand in one schema, which they may share with other programs' tables."""

from typing import Literal, LiteralString

from ...errors import BadInput
from .. import refusals
from ..log import COLUMNS
from . import memories, rows
from .server import Connection, transaction
from .session import LOCK

_MARK = "loopledger "
_SCHEMA = 1

# Each part by its name, with the statement that makes it.
_PARTS: dict[str, LiteralString] = {
    "events": """CREATE TABLE events (
            pos bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, run_id text COLLATE "C" NOT NULL, seq bigint NOT NULL,
            kind text NOT NULL, version bigint NOT NULL, at bigint NOT NULL, active bigint NOT NULL,
            iteration bigint NOT NULL, phase text NOT NULL, payload text NOT NULL, hash bytea NOT NULL
        ); COMMENT ON TABLE events IS 'loopledger 1'""",
    "events_by_run": "CREATE UNIQUE INDEX events_by_run ON events (run_id, seq)",
    "events_openings": "CREATE INDEX events_openings ON events (pos) WHERE kind IN ('started', 'forked')",
    "events_append_only": """CREATE OR REPLACE FUNCTION events_append_only() RETURNS trigger LANGUAGE plpgsql
            AS $$ BEGIN RAISE EXCEPTION 'events are append-only'; END $$;
        CREATE TRIGGER events_append_only BEFORE UPDATE OR DELETE OR TRUNCATE ON events
            FOR EACH STATEMENT EXECUTE FUNCTION events_append_only();
        ALTER TABLE events ENABLE ALWAYS TRIGGER events_append_only""",
    "requests": """CREATE TABLE requests (run_id text COLLATE "C" PRIMARY KEY, action text NOT NULL)""",
    "memories": """CREATE TABLE memories (
            id bigint, scope text COLLATE "C", run_id text COLLATE "C", seq bigint, number bigint, body text,
            terms bigint[], PRIMARY KEY (scope, id)
        );
        CREATE INDEX ON memories (run_id, number);
        CREATE INDEX ON memories USING gin (terms) WITH (gin_pending_list_limit = 256)""",
    "tallies": """CREATE TABLE tallies (
            scope text COLLATE "C", digest bytea, slot integer, strategy bytea, tried bigint, succeeded bigint,
            PRIMARY KEY (scope, digest, slot)
        )""",
    "snapshots": """CREATE TABLE snapshots (run_id text COLLATE "C" PRIMARY KEY, body bytea NOT NULL)""",
}
_CACHES = {"memories", "tallies", "snapshots"}

_PRESENT = """SELECT relname FROM pg_class JOIN pg_namespace ON relnamespace = pg_namespace.oid
        WHERE nspname = current_schema() AND relname = ANY(%s)
    UNION SELECT tgname FROM pg_trigger JOIN pg_class ON tgrelid = pg_class.oid
        JOIN pg_namespace ON relnamespace = pg_namespace.oid WHERE nspname = current_schema() AND relname = 'events'"""
_DESCRIBED = """SELECT obj_description(attrelid, 'pg_class'), array_agg(attname::text)
    FROM pg_attribute WHERE attrelid = 'events'::regclass GROUP BY attrelid"""


def _present(db: Connection) -> set[str]:
    return {name for (name,) in db.execute(_PRESENT, [list(_PARTS)])}


def condition(db: Connection, location: str) -> Literal["empty", "incomplete", "ready"]:
    """How much of a ledger the schema holds. One in which something else has a ledger's names is refused."""
    if (encoding := db.info.parameter_status("server_encoding")) != "UTF8":
        raise BadInput(f"{location} is encoded in {encoding}. A ledger needs a database made with createdb -E UTF8.")
    present = _present(db)
    if not present:
        return "empty"
    comment, columns = db.execute(_DESCRIBED).fetchall()[0] if "events" in present else ("", ())
    if not set(COLUMNS) <= set(columns):
        raise BadInput(
            f"{location} has a table {min(present)!r} that is not a ledger's. Choose another database, or create a "
            "schema for the ledger and add ?options=-csearch_path%3DSCHEMA to the URL."
        )
    version = (comment or "").removeprefix(_MARK)
    if version.isdigit() and int(version) > _SCHEMA:
        raise refusals.too_new(location)
    return "ready" if present >= _PARTS.keys() else "incomplete"


def migrate(db: Connection, *, rebuild: bool = False) -> None:
    """Make whatever is missing, and fill the caches anew if one of them was. Runners may be writing meanwhile."""
    with transaction(db):
        db.execute(f"SELECT pg_advisory_xact_lock({LOCK})", [""])  # no run has this id
        missing = _PARTS.keys() - _present(db)
        for name, statement in _PARTS.items():
            if name in missing:
                db.execute(statement)
        if rebuild or missing & _CACHES:
            # This waits for those who are writing memories, and keeps out the rest, so that none is missed.
            db.execute("TRUNCATE memories, tallies, snapshots")
            memories.index(db, rows.scan(db, memories.WRITTEN))
