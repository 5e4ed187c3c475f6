-- Why a run is about a subject, or what it holds a copy of. Format 1 did not say.
ALTER TABLE subjects ADD COLUMN why TEXT;
-- Content: the subject, for previews. A link that a memory made has none, since it outlives that.
ALTER TABLE subjects ADD COLUMN name TEXT;
-- The run that created the thing, so that an open erasure finds what its live runs went on to make.
ALTER TABLE subjects ADD COLUMN made_by TEXT;
-- The length of a run's journal when it was linked. Its earlier children are not about the subject.
ALTER TABLE subjects ADD COLUMN since BIGINT NOT NULL DEFAULT 0;
-- How often it was linked, since an event that was handed to a run can be taken back.
ALTER TABLE subjects ADD COLUMN times BIGINT NOT NULL DEFAULT 1;

-- The live runs that an erasure had to leave.
CREATE TABLE erasure_waits (
    tenant     TEXT NOT NULL,
    erasure_id TEXT NOT NULL,
    run_id     TEXT NOT NULL,
    digests    TEXT NOT NULL,        -- content: of the subjects being erased, with spaces between
    why        TEXT NOT NULL,
    PRIMARY KEY (tenant, erasure_id, run_id)
);
-- How often an open erasure has gone on to take more.
ALTER TABLE erasures ADD COLUMN parts BIGINT NOT NULL DEFAULT 0;
