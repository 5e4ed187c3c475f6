ALTER TABLE runs ADD COLUMN tags TEXT;  -- content: a JSON object

-- The same tags, for finding runs by them.
CREATE TABLE run_tags (
    tenant TEXT NOT NULL,
    run_id TEXT NOT NULL,
    name   TEXT NOT NULL,           -- content
    value  TEXT NOT NULL,           -- content
    PRIMARY KEY (tenant, run_id, name)
);
CREATE INDEX run_tags_by_value ON run_tags (tenant, name, value, run_id);

-- The runs of a large tree that a cancel has yet to reach.
CREATE TABLE cancellations (
    position SERIAL PRIMARY KEY,
    tenant   TEXT NOT NULL,
    origin   TEXT NOT NULL,         -- the run at which the cancel began
    run_id   TEXT NOT NULL,
    forced   BIGINT NOT NULL,
    actor    TEXT NOT NULL,
    reason   TEXT                   -- content
);
CREATE INDEX cancellations_by_origin ON cancellations (tenant, origin, position);

-- Content: the name that `name` is the digest of. Format 1 did not keep it.
ALTER TABLE locks ADD COLUMN label TEXT;

ALTER TABLE schedules ADD COLUMN checked_at BIGINT;  -- by the clock of the last worker to look
ALTER TABLE schedules ADD COLUMN paused_by TEXT;
ALTER TABLE schedules ADD COLUMN pause_reason TEXT;
ALTER TABLE schedules ADD COLUMN skipped_at BIGINT;  -- the last slot that started no run
ALTER TABLE schedules ADD COLUMN skipped_why TEXT;
