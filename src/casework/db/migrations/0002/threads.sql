-- LangGraph's threads. Other tables know one by its id, since its name may say whose it is.
CREATE TABLE threads (
    tenant TEXT NOT NULL,
    id     TEXT NOT NULL,
    name   TEXT NOT NULL,            -- content
    run_id TEXT,                     -- if it is this run's alone, and so is pruned with it
    PRIMARY KEY (tenant, id)
);
CREATE UNIQUE INDEX threads_by_name ON threads (tenant, name);
CREATE INDEX threads_of_one_run ON threads (tenant, run_id);

-- The runs that have written to a thread. Neither index starts with the tenant: both hold every
-- column, so SQLite would read a whole tenant from either, to find a few runs or threads.
CREATE TABLE thread_runs (
    tenant    TEXT NOT NULL,
    thread_id TEXT NOT NULL,
    run_id    TEXT NOT NULL,
    PRIMARY KEY (thread_id, tenant, run_id)
);
CREATE INDEX thread_runs_by_run ON thread_runs (run_id, tenant, thread_id);

-- Each BLOB is content: the name of LangGraph's serialization, a NUL, and the bytes.
CREATE TABLE checkpoints (
    tenant    TEXT NOT NULL,
    thread_id TEXT NOT NULL,
    namespace TEXT NOT NULL,
    id        TEXT NOT NULL,
    parent_id TEXT,
    graph_run TEXT,                  -- LangGraph's own run id
    versions  TEXT NOT NULL,         -- JSON: the version of each channel
    metadata  BLOB NOT NULL,
    body      BLOB NOT NULL,
    PRIMARY KEY (tenant, thread_id, namespace, id)
);
CREATE INDEX checkpoints_in_order ON checkpoints (tenant, thread_id, id, namespace);
CREATE INDEX checkpoints_by_graph_run ON checkpoints (tenant, graph_run) WHERE graph_run IS NOT NULL;

CREATE TABLE checkpoint_values (
    tenant    TEXT NOT NULL,
    thread_id TEXT NOT NULL,
    namespace TEXT NOT NULL,
    channel   TEXT NOT NULL,
    version   TEXT NOT NULL,
    body      BLOB NOT NULL,
    PRIMARY KEY (tenant, thread_id, namespace, channel, version)
);

CREATE TABLE checkpoint_writes (
    tenant        TEXT NOT NULL,
    thread_id     TEXT NOT NULL,
    namespace     TEXT NOT NULL,
    checkpoint_id TEXT NOT NULL,
    task          TEXT NOT NULL,
    place         BIGINT NOT NULL,   -- negative for an error, an interrupt or its answers
    task_path     TEXT NOT NULL,
    channel       TEXT NOT NULL,
    body          BLOB NOT NULL,
    PRIMARY KEY (tenant, thread_id, namespace, checkpoint_id, task, place)
);
