-- Format 1, for both databases. Times are microseconds since 1970. TEXT compares by code point.
-- User content is only in BLOB columns and in those marked "content", so that it can be erased.

CREATE TABLE casework_format (version BIGINT NOT NULL);

CREATE TABLE runs (
    tenant       TEXT NOT NULL,
    id           TEXT NOT NULL,
    workflow     TEXT NOT NULL,
    key          TEXT,
    label        TEXT,              -- content
    search       TEXT NOT NULL,     -- content: id, key, workflow and label, case-folded
    parent_id    TEXT,
    parent_call  BIGINT,
    case_id      TEXT,
    started_by   TEXT,
    first_id     TEXT,              -- of a successor: the run that its line of restarts began with
    priority     BIGINT NOT NULL,
    exclusive    TEXT,
    subject      TEXT,              -- content: passed on to what the run creates
    erased       BIGINT NOT NULL DEFAULT 0,
    created_at   BIGINT NOT NULL,
    updated_at   BIGINT NOT NULL,
    rested_at    BIGINT,            -- updated_at, for an index, unless it has an owner
    length       BIGINT NOT NULL,   -- of the journal, so that a cut-off tail shows
    head         BLOB NOT NULL,     -- the hash of its last record
    status       TEXT NOT NULL,     -- until it is final, follows from the columns below
    owner        TEXT,
    generation   BIGINT NOT NULL,
    ready        BIGINT NOT NULL,   -- 1: claim it now, in the order of wake_at. 0: at wake_at
    wake_at      BIGINT,
    unread       BIGINT NOT NULL,   -- 1: the mailbox holds something that the owner has not seen
    cancel       BIGINT NOT NULL,   -- 1: asked to. 2: by force
    paused_by    TEXT,
    pause_reason TEXT,              -- content
    waiting_for  TEXT,
    doubt        TEXT,              -- the calls that need repair
    problem      TEXT,              -- why it cannot be replayed, or why it ended badly
    detail       TEXT,              -- content: more on the problem
    spoiled      BIGINT NOT NULL DEFAULT 0,  -- 1: a memory that its replay needs is erased
    spent        TEXT NOT NULL DEFAULT '0',  -- a decimal: by its calls and finished children
    flag         TEXT,              -- a late result contradicted a verdict
    queue        TEXT NOT NULL,     -- what a worker must have: the workflow, with its version
    naming       BIGINT NOT NULL,   -- 1: has its exclusive name, or is next. 2: detached
    behind       TEXT,              -- the run that it replaces, until that one's tree is final
    successor_id TEXT,              -- the run that it restarted as
    exhausted    TEXT,              -- the limit that has paused it
    copied       BIGINT NOT NULL,   -- 1: from a copy, so its new effects start in doubt
    PRIMARY KEY (tenant, id)
);
CREATE INDEX runs_newest ON runs (tenant, created_at, id);
CREATE INDEX runs_rested ON runs (tenant, rested_at, id);
CREATE INDEX runs_by_status ON runs (tenant, status, created_at, id);
CREATE INDEX runs_by_workflow ON runs (tenant, workflow, created_at, id);
CREATE INDEX runs_by_parent ON runs (tenant, parent_id, created_at, id) WHERE parent_id IS NOT NULL;
CREATE INDEX runs_flagged ON runs (tenant, created_at, id) WHERE flag IS NOT NULL;
CREATE INDEX runs_last_in_line ON runs (tenant, first_id)
    WHERE first_id IS NOT NULL AND successor_id IS NULL;
CREATE INDEX runs_by_name ON runs (tenant, exclusive, created_at, id) WHERE exclusive IS NOT NULL;
CREATE INDEX runs_claiming_name ON runs (tenant, exclusive) WHERE naming = 1;
-- Workers serve all tenants, so these cannot lead with one.
CREATE INDEX runs_ready ON runs (queue, tenant, priority DESC, wake_at) WHERE ready = 1;
CREATE INDEX runs_asleep ON runs (queue, wake_at) WHERE ready = 0 AND wake_at IS NOT NULL;
CREATE INDEX runs_behind ON runs (behind) WHERE behind IS NOT NULL;
CREATE INDEX runs_owned ON runs (owner, unread) WHERE owner IS NOT NULL;

-- Apart from runs, because a key outlives its run.
CREATE TABLE run_keys (
    tenant   TEXT NOT NULL,
    key      TEXT NOT NULL,
    run_id   TEXT NOT NULL,
    workflow TEXT NOT NULL,
    PRIMARY KEY (tenant, key)
);

CREATE TABLE journal (
    tenant TEXT NOT NULL,
    run_id TEXT NOT NULL,
    seq    BIGINT NOT NULL,
    kind   TEXT NOT NULL,
    at     BIGINT NOT NULL,
    call   BIGINT,
    facts  TEXT NOT NULL,           -- JSON, with nothing derived from content
    digest BLOB,                    -- SHA-256 of the payload's salt and body
    hash   BLOB NOT NULL,           -- SHA-256 of the previous hash and the columns above
    salt   BLOB,                    -- the payload, which is outside the hash and can be erased
    body   BLOB,                    -- UTF-8 JSON
    PRIMARY KEY (tenant, run_id, seq)
);

-- Records that others have sent to a run, until its owner moves them into the journal.
CREATE TABLE mailbox (
    position SERIAL PRIMARY KEY,
    tenant   TEXT NOT NULL,
    run_id   TEXT NOT NULL,
    kind     TEXT NOT NULL,
    at       BIGINT NOT NULL,
    call     BIGINT,
    facts    TEXT NOT NULL,
    body     BLOB
);
CREATE INDEX mailbox_by_run ON mailbox (tenant, run_id, position);

-- Calls that wait for a task or a deadline to change.
CREATE TABLE watches (
    tenant TEXT NOT NULL,
    run_id TEXT NOT NULL,
    call   BIGINT NOT NULL,
    topic  TEXT NOT NULL,
    gate   TEXT,                    -- if the outcome only lets the call go on
    PRIMARY KEY (tenant, run_id, call)
);
CREATE INDEX watches_by_topic ON watches (tenant, topic);

CREATE TABLE workers (
    id         TEXT NOT NULL PRIMARY KEY,
    expires_at BIGINT NOT NULL
);

CREATE TABLE worker_queues (
    worker TEXT NOT NULL,
    queue  TEXT NOT NULL,
    PRIMARY KEY (worker, queue)
);
