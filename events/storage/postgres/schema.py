"""The tables of a PostgreSQL ledger. They stand in one schema, which they may share with other programs' tables."""

import secrets
from contextlib import suppress
from typing import Literal, LiteralString, cast

from psycopg import errors, sql

from ...errors import BadInput
from ...lifecycle import FIRST_KINDS
from .. import refusals, tables
from ..log import COLUMNS, SCHEMA
from . import index, rows
from .server import Connection, executing, spelt, transaction
from .session import GRANTED_LOCKS, LOCK

IS_FIRST = cast(LiteralString, f"kind IN {FIRST_KINDS}")
ERASE_RUNS = "erase_runs(text[], bigint[], bigint[], bytea[], bytea[])"

# A dump that is restored without its grants lets every role call the function, and that must not count as a grant.
IS_OPEN_TO_ALL = f"""EXISTS (SELECT FROM pg_proc WHERE oid = '{ERASE_RUNS}'::regprocedure
    AND has_function_privilege('public', oid, 'EXECUTE') AND NOT pg_has_role(session_user, proowner, 'MEMBER'))"""

_OWNER = "SELECT relowner::regrole::text FROM pg_class WHERE oid = 'events'::regclass"
_MARK = "loopledger "  # with the schema's number, the comment on `events`

_TYPES = {"text": 'text COLLATE "C"', "bytes": "bytea", "serial": "bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY"}
# Each part by its name, with the statement that makes it.
_PARTS: dict[str, LiteralString] = {
    "events": """CREATE TABLE events (
            pos bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, run_id text COLLATE "C" NOT NULL, seq bigint NOT NULL,
            kind text NOT NULL, version bigint NOT NULL, at bigint NOT NULL, active bigint NOT NULL,
            iteration bigint NOT NULL, phase text NOT NULL, payload text NOT NULL, hash bytea NOT NULL
        )""",
    "events_by_run": "CREATE UNIQUE INDEX events_by_run ON events (run_id, seq)",
    "events_openings": f"CREATE INDEX events_openings ON events (pos) WHERE {IS_FIRST}",
    "events_append_only": """CREATE OR REPLACE FUNCTION events_append_only() RETURNS trigger LANGUAGE plpgsql
            AS $$ BEGIN RAISE EXCEPTION 'events are append-only'; END $$;
        CREATE TRIGGER events_append_only BEFORE UPDATE OR DELETE OR TRUNCATE ON events
            FOR EACH STATEMENT EXECUTE FUNCTION events_append_only();
        ALTER TABLE events ENABLE ALWAYS TRIGGER events_append_only""",
    # It runs as the owner of `events`, so it must find no table of its caller's. Others never see the trigger off.
    "erase_runs": f"""CREATE OR REPLACE FUNCTION {ERASE_RUNS} RETURNS void LANGUAGE plpgsql SECURITY DEFINER AS $$
        BEGIN
            IF {IS_OPEN_TO_ALL} THEN
                RAISE insufficient_privilege USING MESSAGE = 'erase_runs needs a grant to a role, and none to PUBLIC';
            END IF;
            ALTER TABLE events DISABLE TRIGGER events_append_only;
            DELETE FROM events WHERE run_id = ANY($1);
            ALTER TABLE events ENABLE ALWAYS TRIGGER events_append_only;
            INSERT INTO events (run_id, seq, kind, version, at, active, iteration, phase, payload, hash)
                SELECT id, 1, 'erased', version, at, 0, 0, '', convert_from(payload, 'UTF8'), hash
                FROM unnest($1, $2, $3, $4, $5) AS tombstones(id, version, at, payload, hash);
        END $$;
        DO $$ DECLARE given text; BEGIN
            EXECUTE format('ALTER FUNCTION erase_runs SET search_path = %I, pg_temp', current_schema());
            EXECUTE format('ALTER FUNCTION erase_runs OWNER TO %s', ({_OWNER}));
            FOR given IN SELECT DISTINCT grantee::regrole::text FROM pg_proc, aclexplode(proacl)
                WHERE oid = '{ERASE_RUNS}'::regprocedure AND grantee NOT IN (0, proowner)
            LOOP  -- those to whom default privileges give every new function
                EXECUTE format('REVOKE ALL ON FUNCTION erase_runs FROM %s CASCADE', given);
            END LOOP;
        END $$;
        REVOKE ALL ON FUNCTION erase_runs FROM PUBLIC""",
    **{name: spelt(statement.format(**_TYPES, narrow="")) for name, statement in tables.TABLES.items()},
    "memories": """CREATE TABLE memories (
            id bigint, scope text COLLATE "C", run_id text COLLATE "C", seq bigint, number bigint, body text,
            terms bigint[], PRIMARY KEY (scope, id)
        );
        CREATE INDEX ON memories (run_id, number);
        CREATE INDEX ON memories USING gin (terms) WITH (gin_pending_list_limit = 256)""",
    "memories_by_model": """ALTER TABLE memories ADD IF NOT EXISTS part text COLLATE "C", ADD IF NOT EXISTS words text,
            ADD IF NOT EXISTS size integer, ADD IF NOT EXISTS model text COLLATE "C", ADD IF NOT EXISTS vector bytea;
        CREATE INDEX memories_by_model ON memories (scope, model, id) WHERE model IS NOT NULL""",
    "bank_counts": """CREATE TABLE bank_counts (
            scope text COLLATE "C", name text COLLATE "C", slot integer, amount bigint, PRIMARY KEY (scope, name, slot)
        ) WITH (fillfactor = 70)""",
    "tallies": """CREATE TABLE tallies (
            scope text COLLATE "C", digest bytea, slot integer, strategy bytea, tried bigint, succeeded bigint,
            PRIMARY KEY (scope, digest, slot)
        )""",
    "snapshots": """CREATE TABLE snapshots (run_id text COLLATE "C" PRIMARY KEY, body bytea NOT NULL)""",
}
_TABLES = {name for name, statement in _PARTS.items() if statement.startswith("CREATE TABLE")}

# After its schema is renamed, `erase_runs` would look in the old one, and so counts as missing.
_PRESENT = """SELECT relname FROM pg_class JOIN pg_namespace ON relnamespace = pg_namespace.oid
        WHERE nspname = current_schema() AND relname = ANY(%s)
    UNION SELECT tgname FROM pg_trigger JOIN pg_class ON tgrelid = pg_class.oid
        JOIN pg_namespace ON relnamespace = pg_namespace.oid WHERE nspname = current_schema() AND relname = 'events'
    UNION SELECT proname FROM pg_proc JOIN pg_namespace ON pronamespace = pg_namespace.oid
        WHERE nspname = current_schema() AND proname = 'erase_runs' AND to_regclass('events') IS NOT NULL
        AND proconfig = ARRAY['search_path=' || quote_ident(nspname) || ', pg_temp']"""
_DESCRIBED = """SELECT obj_description(attrelid, 'pg_class'), array_agg(attname::text)
    FROM pg_attribute WHERE attrelid = 'events'::regclass GROUP BY attrelid"""
_GRANTED = """SELECT CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END, privilege_type
    FROM pg_class, aclexplode(relacl) WHERE oid = 'events'::regclass AND privilege_type IN ('SELECT', 'INSERT')"""
_HELD = f"""SELECT FROM events WHERE {IS_FIRST} AND {LOCK.replace("%s", "run_id")} IN ({GRANTED_LOCKS}) LIMIT 1"""


def _present(db: Connection) -> set[str]:
    return {name for (name,) in db.execute(_PRESENT, [list(_PARTS)])}


def condition(db: Connection, location: str) -> Literal["empty", "old", "incomplete", "ready"]:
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
    if version.isdigit() and int(version) > SCHEMA:
        raise refusals.too_new(location)
    if version != str(SCHEMA):
        return "old"
    return "ready" if present >= _PARTS.keys() else "incomplete"


def migrate(db: Connection, location: str, *, reindex: bool = False) -> None:
    """Bring an empty, old or incomplete ledger to today's schema, all or nothing.

    The snapshots are kept: they are the evidence if a run's last events were deleted.
    """
    found = "empty"
    try:
        with transaction(db):
            db.execute(f"SELECT pg_advisory_xact_lock({LOCK})", [""])  # no run has this id
            found = condition(db, location)  # a process that raced with this one may have done the work
            if found == "old" and db.execute(_HELD).rowcount:
                raise refusals.in_use_by_older_version(location)
            made = _make_missing(db)
            if found in ("empty", "old"):
                db.execute(sql.SQL("COMMENT ON TABLE events IS {}").format(f"{_MARK}{SCHEMA}"))
                _give_identity(db, found)
            if reindex or found == "old" or made & {"memories_by_model", "bank_counts", "tallies", *tables.CACHES}:
                db.execute("LOCK events IN SHARE MODE")  # waits for those who are writing, so that nothing is missed
                db.execute("TRUNCATE memories, bank_counts, tallies")
                runs = index.runs_in(db)
                index.add(db, rows.scan(db, index.WRITTEN), runs)
                indexed = (row for _, row in rows.scan(db, spelt(tables.INDEXED)))
                listed = (row for _, row in rows.scan(db, spelt(tables.LISTED)))
                tables.add_all(executing(db), indexed, listed, runs)
    except errors.InsufficientPrivilege:
        if found == "empty":
            raise
        why = "was written by an older loopledger, and must be migrated" if found == "old" else "needs its caches made"
        raise BadInput(
            f"{location} {why}, which this role may not do. Its tables belong to the role "
            f"{db.execute(_OWNER).fetchall()[0][0]}: as that role, run `loopledger verify --rebuild` on it once."
        ) from None


def _give_identity(db: Connection, found: str) -> None:
    """The comment on `pos` tells this ledger from those on other servers. Format 1 used the server's own number."""
    if db.execute("SELECT col_description('events'::regclass, 1)").fetchone() == (None,):
        name = secrets.token_hex(16)
        if found == "old":
            with suppress(errors.InsufficientPrivilege), db.transaction():
                name = db.execute("SELECT system_identifier::text FROM pg_control_system()").fetchall()[0][0]
        db.execute(sql.SQL("COMMENT ON COLUMN events.pos IS {}").format(name))


def _make_missing(db: Connection) -> set[str]:
    """A new table belongs to the owner of `events`, and whoever may read or write that may do so here too."""
    missing = _PARTS.keys() - _present(db)
    for name, statement in _PARTS.items():
        if name in missing:
            db.execute(statement)
    for table in () if "events" in missing else missing & _TABLES:
        db.execute(f"ALTER TABLE {table} OWNER TO {db.execute(_OWNER).fetchall()[0][0]}".encode())
        for role, right in db.execute(_GRANTED).fetchall():  # the server has quoted the roles' names
            db.execute(
                f"GRANT {right if right == 'SELECT' else 'INSERT, UPDATE, DELETE'} ON {table} TO {role}".encode()
            )
    return missing
