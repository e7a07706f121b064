CREATE TABLE events (
            pos bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, run_id text COLLATE "C" NOT NULL, seq bigint NOT NULL,
            kind text NOT NULL, version bigint NOT NULL, at bigint NOT NULL, active bigint NOT NULL,
            iteration bigint NOT NULL, phase text NOT NULL, payload text NOT NULL, hash bytea NOT NULL
        ); COMMENT ON TABLE events IS 'loopledger 1';
CREATE UNIQUE INDEX events_by_run ON events (run_id, seq);
CREATE INDEX events_openings ON events (pos) WHERE kind IN ('started', 'forked');
CREATE OR REPLACE FUNCTION events_append_only() RETURNS trigger LANGUAGE plpgsql
            AS $$ BEGIN RAISE EXCEPTION 'events are append-only'; END $$;
        CREATE TRIGGER events_append_only BEFORE UPDATE OR DELETE OR TRUNCATE ON events
            FOR EACH STATEMENT EXECUTE FUNCTION events_append_only();
        ALTER TABLE events ENABLE ALWAYS TRIGGER events_append_only;
CREATE TABLE requests (run_id text COLLATE "C" PRIMARY KEY, action text NOT NULL);
CREATE TABLE memories (
            id bigint, scope text COLLATE "C", run_id text COLLATE "C", seq bigint, number bigint, body text,
            terms bigint[], PRIMARY KEY (scope, id)
        );
        CREATE INDEX ON memories (run_id, number);
        CREATE INDEX ON memories USING gin (terms) WITH (gin_pending_list_limit = 256);
CREATE TABLE tallies (
            scope text COLLATE "C", digest bytea, slot integer, strategy bytea, tried bigint, succeeded bigint,
            PRIMARY KEY (scope, digest, slot)
        );
CREATE TABLE snapshots (run_id text COLLATE "C" PRIMARY KEY, body bytea NOT NULL);
