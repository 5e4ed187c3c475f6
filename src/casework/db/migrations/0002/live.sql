ALTER TABLE runs ADD COLUMN progress BLOB;  -- content: from ctx.progress

-- Requests to a live run's handlers, and their outcomes.
CREATE TABLE updates (
    tenant  TEXT NOT NULL,
    line_id TEXT NOT NULL,  -- the run that its line of restarts began with
    id      TEXT NOT NULL,
    run_id  TEXT NOT NULL,  -- the run that has it now, or that answered
    digest  TEXT,           -- content: of its name and argument
    state   TEXT NOT NULL,  -- pending, replied, rejected or too_late
    error   TEXT,           -- the class of the exception that rejected it
    reply   BLOB,           -- content: the reply, or that exception's message
    PRIMARY KEY (tenant, line_id, id)
);
CREATE INDEX updates_by_run ON updates (tenant, run_id, state);

-- The names of business facts that an effect may bring about only once.
CREATE TABLE once_names (
    tenant    TEXT NOT NULL,
    name      TEXT NOT NULL,    -- a keyed digest of the effect and the name
    arguments TEXT NOT NULL,    -- a keyed digest
    state     TEXT NOT NULL,    -- held, done, unknown or free
    run_id    TEXT NOT NULL,
    call      BIGINT NOT NULL,  -- the call that took the name
    freed     BIGINT NOT NULL,  -- how often an attempt under it turned out not to have happened
    PRIMARY KEY (tenant, name)
);
CREATE INDEX once_names_held ON once_names (tenant, run_id, call) WHERE state = 'held';

-- Keys those digests. A tenant's secret is derived from the store's seed, so that a backup from
-- before its first use gives the same one, and is then kept, so that it moves with the tenant.
CREATE TABLE casework_seed (seed TEXT NOT NULL PRIMARY KEY);
CREATE TABLE tenant_secrets (
    tenant TEXT NOT NULL PRIMARY KEY,
    secret TEXT NOT NULL
);

-- For each rate: when the last in its queue is due, and the attempts of its latest window.
CREATE TABLE rates (
    tenant  TEXT NOT NULL,
    name    TEXT NOT NULL,
    next_at BIGINT NOT NULL,
    recent  TEXT NOT NULL,  -- JSON: times, each with a count
    PRIMARY KEY (tenant, name)
);
