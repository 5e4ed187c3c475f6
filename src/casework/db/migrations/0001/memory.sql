-- One row an id, describing its current version. A tombstone keeps only its id and version.
CREATE TABLE memories (
    position    SERIAL PRIMARY KEY,  -- its key in memory_words
    tenant      TEXT NOT NULL,
    id          TEXT NOT NULL,
    version     BIGINT NOT NULL,
    subject     TEXT,                -- content
    purpose     TEXT,                -- content
    untrusted   BIGINT,
    sensitivity BIGINT,
    created_at  BIGINT,
    ends_at     BIGINT,              -- the earlier of its hard expiry and its window's end
    sweep_at    BIGINT,              -- ends_at, unless it is held
    folder      BLOB,                -- content: with the name, where a key-value store filed it
    name        BLOB                 -- content
);
CREATE UNIQUE INDEX memories_identity ON memories (tenant, id);
CREATE INDEX memories_to_recall ON memories (tenant, subject, untrusted, created_at DESC, id)
    WHERE subject IS NOT NULL;
CREATE INDEX memories_to_sweep ON memories (tenant, sweep_at, id) WHERE sweep_at IS NOT NULL;
CREATE INDEX memories_for_workers ON memories (sweep_at, tenant) WHERE sweep_at IS NOT NULL;
CREATE INDEX memories_by_name ON memories (tenant, folder, name) WHERE name IS NOT NULL;
CREATE INDEX memories_by_folder ON memories (tenant, folder, position) WHERE folder IS NOT NULL;

CREATE TABLE memory_versions (
    tenant        TEXT NOT NULL,
    id            TEXT NOT NULL,
    version       BIGINT NOT NULL,
    untrusted     BIGINT NOT NULL,
    sensitivity   BIGINT NOT NULL,
    written_by    TEXT,
    created_at    BIGINT NOT NULL,
    superseded_at BIGINT,
    expires_at    BIGINT,
    keep_for      BIGINT,
    digest        TEXT NOT NULL,     -- content
    provenance    BLOB NOT NULL,
    content       BLOB NOT NULL,
    embedding     BLOB,              -- of the current version: 32-bit floats, of length 1
    PRIMARY KEY (tenant, id, version)
);

-- Outlives both its ends, so that a cascade can pass through what is already forgotten.
CREATE TABLE memory_lineage (
    tenant         TEXT NOT NULL,
    id             TEXT NOT NULL,
    version        BIGINT NOT NULL,
    source_id      TEXT NOT NULL,
    source_version BIGINT NOT NULL,
    PRIMARY KEY (tenant, id, version, source_id, source_version)
);
-- With every column: SQLite would rather scan the primary key than look each row up.
CREATE INDEX memory_lineage_by_source
    ON memory_lineage (tenant, source_id, source_version, id, version);

CREATE TABLE memory_readers (
    tenant    TEXT NOT NULL,
    id        TEXT NOT NULL,
    version   BIGINT NOT NULL,
    run_id    TEXT NOT NULL,
    journaled BIGINT NOT NULL,       -- 1: through ctx, so that the run's replay needs it
    PRIMARY KEY (tenant, id, version, run_id, journaled)
);
