CREATE TABLE cases (
    tenant      TEXT NOT NULL,
    id          TEXT NOT NULL,
    kind        TEXT NOT NULL,
    status      TEXT NOT NULL,
    state       BLOB NOT NULL,
    version     BIGINT NOT NULL,
    opened_at   BIGINT NOT NULL,
    recorded_at BIGINT NOT NULL,    -- when it was really written, if opened_at was backdated
    closed_at   BIGINT,             -- while it is closed: since when, by the real time
    PRIMARY KEY (tenant, id)
);
CREATE INDEX cases_newest ON cases (tenant, opened_at, id);
CREATE INDEX cases_by_status ON cases (tenant, status, opened_at, id);
CREATE INDEX cases_for_export ON cases (tenant, status, id);

CREATE TABLE case_keys (
    tenant    TEXT NOT NULL,
    case_id   TEXT NOT NULL,
    place     BIGINT NOT NULL,
    namespace TEXT NOT NULL,
    value     TEXT NOT NULL,        -- content
    held      BIGINT NOT NULL,      -- 0 once closing has freed it
    PRIMARY KEY (tenant, case_id, place)
);
CREATE UNIQUE INDEX case_keys_held ON case_keys (tenant, namespace, value) WHERE held = 1;
-- An event log that is imported again must find the cases that have closed.
CREATE INDEX case_keys_freed ON case_keys (tenant, namespace, value) WHERE held = 0;

CREATE TABLE case_runs (
    position SERIAL PRIMARY KEY,
    tenant   TEXT NOT NULL,
    case_id  TEXT NOT NULL,
    run_id   TEXT NOT NULL
);
CREATE UNIQUE INDEX case_runs_once ON case_runs (tenant, case_id, run_id);

-- Each case has its own copy, so that erasing one can never touch another.
CREATE TABLE case_attachments (
    position SERIAL PRIMARY KEY,
    tenant   TEXT NOT NULL,
    case_id  TEXT NOT NULL,
    digest   TEXT NOT NULL,         -- content
    data     BLOB NOT NULL
);
CREATE UNIQUE INDEX case_attachments_once ON case_attachments (tenant, case_id, digest);

-- Events from an imported log. They are history: no waiter receives them.
CREATE TABLE case_history (
    tenant     TEXT NOT NULL,
    case_id    TEXT NOT NULL,
    id         TEXT NOT NULL,       -- content: the same each time its row is imported
    at         BIGINT NOT NULL,
    line       BIGINT NOT NULL,     -- orders events of the same instant
    activity   TEXT NOT NULL,       -- content
    actor      TEXT,
    attributes BLOB NOT NULL,
    PRIMARY KEY (tenant, case_id, id)
);

-- Cases that a log has closed once. One that was reopened since then stays open.
CREATE TABLE imported_closings (
    tenant  TEXT NOT NULL,
    case_id TEXT NOT NULL,
    PRIMARY KEY (tenant, case_id)
);

CREATE TABLE deadlines (
    tenant          TEXT NOT NULL,
    case_id         TEXT NOT NULL,
    name            TEXT NOT NULL,
    due             BIGINT NOT NULL,
    warn_at         BIGINT,
    calendar        TEXT,           -- the digest of the calendar that gave the instant
    state           TEXT NOT NULL,
    ended_at        BIGINT,
    recorded_at     BIGINT,         -- when its end was really written
    acknowledged_by TEXT,
    acknowledged_at BIGINT,
    note            TEXT,           -- content
    noted_at        BIGINT,         -- when the acknowledgement was really written
    attention_at    BIGINT,         -- while outstanding: the earlier of warn_at and due
    sweep_at        BIGINT,         -- while outstanding: when a sweep next has to act
    PRIMARY KEY (tenant, case_id, name)
);
CREATE INDEX deadlines_due ON deadlines (tenant, attention_at, case_id, name)
    WHERE attention_at IS NOT NULL;
CREATE INDEX deadlines_to_sweep ON deadlines (tenant, sweep_at, case_id, name)
    WHERE sweep_at IS NOT NULL;
CREATE INDEX deadlines_for_workers ON deadlines (sweep_at, tenant) WHERE sweep_at IS NOT NULL;
CREATE INDEX deadlines_breached ON deadlines (tenant, due, case_id, name)
    WHERE state = 'breached' AND acknowledged_by IS NULL;
