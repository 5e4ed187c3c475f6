-- A store with a row here refuses to work. No later format may change this table or the next.
CREATE TABLE casework_seal (
    kind   TEXT NOT NULL,           -- export, backup, moving or moved
    at     BIGINT NOT NULL,
    target TEXT,                    -- where it moves to, without a password
    id     TEXT                     -- of that move
);

-- The migrations and moves that have made this store what it is.
CREATE TABLE casework_receipts (
    id         TEXT NOT NULL PRIMARY KEY,
    kind       TEXT NOT NULL,       -- migration, or of a move: awaited, then arrival
    at         BIGINT NOT NULL,
    old_format BIGINT NOT NULL,
    new_format BIGINT NOT NULL,
    backup     TEXT,
    sha256     TEXT
);

-- What pruning looks for.
CREATE INDEX cases_to_prune ON cases (tenant, closed_at, id) WHERE closed_at IS NOT NULL;
CREATE INDEX events_to_prune ON events (tenant, sent_at, position) WHERE erased = 0;
CREATE INDEX tasks_to_prune ON tasks (tenant, opened_at, id)
    WHERE run_id IS NULL AND case_id IS NULL AND queue_due IS NULL;
CREATE INDEX mailbox_with_events ON mailbox (tenant) WHERE facts LIKE '%"event":%';
CREATE INDEX runs_by_successor ON runs (tenant, successor_id) WHERE successor_id IS NOT NULL;
CREATE INDEX event_receipts_by_run ON event_receipts (tenant, run_id, event);
CREATE INDEX memory_readers_by_run ON memory_readers (tenant, run_id);
