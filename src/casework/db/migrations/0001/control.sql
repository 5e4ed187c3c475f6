-- A call's claim on a named resource. Rows last only while it waits for the lock or holds it.
CREATE TABLE locks (
    tenant TEXT NOT NULL,
    run_id TEXT NOT NULL,
    call   BIGINT NOT NULL,
    name   TEXT NOT NULL,           -- content: a digest of the name
    shared BIGINT NOT NULL,
    state  BIGINT NOT NULL,         -- 0: waits. 1: told to try. 2: a step has it. 3: an effect
    since  BIGINT NOT NULL,
    PRIMARY KEY (tenant, run_id, call, name)
);
CREATE INDEX locks_by_name ON locks (tenant, name, state, since);

-- What a run and all its descendants have used, and may.
CREATE TABLE tallies (
    tenant          TEXT NOT NULL,
    run_id          TEXT NOT NULL,
    descendants     BIGINT NOT NULL,
    attempts        BIGINT NOT NULL,
    spent           TEXT NOT NULL,
    max_descendants BIGINT,
    max_attempts    BIGINT,
    max_spend       TEXT,
    PRIMARY KEY (tenant, run_id)
);

-- Jobs that run elsewhere, from their receipt until their first verdict.
CREATE TABLE operations (
    tenant  TEXT NOT NULL,
    run_id  TEXT NOT NULL,
    call    BIGINT NOT NULL,
    name    TEXT NOT NULL,
    job     BIGINT NOT NULL,        -- which of the call's receipts this is
    attempt BIGINT NOT NULL,
    content BLOB NOT NULL,          -- the receipt and the call's key
    state   TEXT NOT NULL,          -- as last recorded
    cancel  BIGINT NOT NULL,
    look_at BIGINT NOT NULL,
    PRIMARY KEY (tenant, run_id, call)
);
CREATE INDEX operations_due ON operations (name, look_at);

-- What attempts are known by elsewhere.
CREATE TABLE external_ids (
    tenant      TEXT NOT NULL,
    run_id      TEXT NOT NULL,
    call        BIGINT NOT NULL,
    attempt     BIGINT NOT NULL,
    external_id TEXT NOT NULL,      -- content
    PRIMARY KEY (tenant, run_id, call, attempt)
);
CREATE INDEX external_ids_by_id ON external_ids (tenant, external_id);

-- What calls emit.
CREATE TABLE chunks (
    tenant   TEXT NOT NULL,
    run_id   TEXT NOT NULL,
    position BIGINT NOT NULL,       -- within the run, from 1
    call     BIGINT NOT NULL,
    attempt  BIGINT NOT NULL,
    at       BIGINT NOT NULL,
    delivery TEXT NOT NULL,         -- shows whether a commit whose answer was lost went through
    body     BLOB NOT NULL,
    PRIMARY KEY (tenant, run_id, position)
);

CREATE TABLE schedules (
    tenant     TEXT NOT NULL,
    workflow   TEXT NOT NULL,
    cron       TEXT NOT NULL,       -- with its time zone
    done_until BIGINT NOT NULL,     -- every slot up to here has been started or passed over
    last_run   TEXT,
    PRIMARY KEY (tenant, workflow, cron)
);
