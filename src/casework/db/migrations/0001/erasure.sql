-- Which runs, cases, events and tasks are about whom.
CREATE TABLE subjects (
    tenant TEXT NOT NULL,
    kind   TEXT NOT NULL,
    id     TEXT NOT NULL,
    digest TEXT NOT NULL,            -- content: of the subject's name
    PRIMARY KEY (tenant, kind, id, digest)
);
CREATE INDEX subjects_by_digest ON subjects (tenant, digest, kind, id);

CREATE TABLE holds (
    position       SERIAL PRIMARY KEY,
    tenant         TEXT NOT NULL,
    kind           TEXT NOT NULL,
    id             TEXT NOT NULL,
    held_by        TEXT NOT NULL,
    reason         TEXT NOT NULL,
    held_at        BIGINT NOT NULL,
    released_by    TEXT,
    release_reason TEXT,
    released_at    BIGINT
);
CREATE UNIQUE INDEX holds_in_force ON holds (tenant, kind, id) WHERE released_at IS NULL;
CREATE INDEX holds_in_order ON holds (tenant, position);
CREATE INDEX holds_in_force_in_order ON holds (tenant, position) WHERE released_at IS NULL;
-- A hold on a case covers its runs.
CREATE INDEX case_runs_by_run ON case_runs (tenant, run_id, case_id);

CREATE TABLE erasures (
    position  SERIAL PRIMARY KEY,
    tenant    TEXT NOT NULL,
    id        TEXT NOT NULL,
    at        BIGINT NOT NULL,
    erased_by TEXT NOT NULL,
    reason    TEXT,
    items     TEXT NOT NULL,         -- JSON: ids and versions
    traces    BIGINT NOT NULL        -- 2: perhaps in the file. 1: perhaps in its log. 0: none
);
CREATE UNIQUE INDEX erasures_identity ON erasures (tenant, id);
CREATE INDEX erasures_in_order ON erasures (tenant, position);
CREATE INDEX erasures_to_scrub ON erasures (position) WHERE traces > 0;
