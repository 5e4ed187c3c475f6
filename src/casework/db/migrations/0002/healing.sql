-- Since when a call of a waiting run has been in doubt.
ALTER TABLE runs ADD COLUMN doubted_at BIGINT;
CREATE INDEX runs_in_doubt ON runs (tenant, created_at, id) WHERE doubted_at IS NOT NULL;

-- Since when no worker has been able to replay the run, and the code that has tried.
ALTER TABLE runs ADD COLUMN stranded_at BIGINT;
ALTER TABLE runs ADD COLUMN tried TEXT;
CREATE INDEX runs_stranded ON runs (queue, stranded_at) WHERE stranded_at IS NOT NULL;

-- The deaths of workers that had the run, since it last made progress. With ready = 2, it is to
-- be tried apart from other runs.
ALTER TABLE runs ADD COLUMN deaths TEXT;
CREATE INDEX runs_suspected ON runs (queue, wake_at) WHERE ready = 2;

-- A fingerprint of the worker's code.
ALTER TABLE worker_queues ADD COLUMN code TEXT;
