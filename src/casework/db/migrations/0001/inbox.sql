-- Which requests were accepted, at any door.
CREATE TABLE inbox (
    tenant     TEXT NOT NULL,
    scope      TEXT NOT NULL,
    id         TEXT NOT NULL,
    holder     TEXT NOT NULL,        -- random: tells this claim from a later one of the same id
    state      TEXT NOT NULL,        -- in_flight, completed or erased
    digest     TEXT,                 -- content: SHA-256 of the request's canonical form
    response   BLOB,
    run_id     TEXT,                 -- while in flight: the run whose end completes the entry
    expires_at BIGINT NOT NULL,
    PRIMARY KEY (tenant, scope, id)
);
CREATE INDEX inbox_to_sweep ON inbox (expires_at, holder);

-- Whose content an entry's digest or response may hold, so that erasing reaches it.
CREATE TABLE inbox_quotes (
    tenant TEXT NOT NULL,
    scope  TEXT NOT NULL,
    id     TEXT NOT NULL,
    kind   TEXT NOT NULL,            -- run, case, task, event or memory
    thing  TEXT NOT NULL,
    PRIMARY KEY (tenant, scope, id, kind, thing)
);
CREATE INDEX inbox_quotes_by_thing ON inbox_quotes (tenant, kind, thing, scope, id);
