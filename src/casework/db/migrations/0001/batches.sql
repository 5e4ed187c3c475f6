CREATE TABLE batches (
    tenant     TEXT NOT NULL,
    id         TEXT NOT NULL,
    workflow   TEXT NOT NULL,
    created_at BIGINT NOT NULL,
    readings   BIGINT NOT NULL,     -- how often a stream has been begun
    items      BIGINT NOT NULL,
    PRIMARY KEY (tenant, id)
);

CREATE TABLE batch_items (
    tenant   TEXT NOT NULL,
    batch_id TEXT NOT NULL,
    key      TEXT NOT NULL,
    place    BIGINT NOT NULL,
    run_id   TEXT NOT NULL,
    PRIMARY KEY (tenant, batch_id, key)
);
-- The condition holds for every row. Without it, PostgreSQL scans this index to find a key.
CREATE UNIQUE INDEX batch_items_in_order ON batch_items (tenant, batch_id, place) WHERE place > 0;

-- Items that were given no run.
CREATE TABLE batch_refusals (
    tenant   TEXT NOT NULL,
    batch_id TEXT NOT NULL,
    kind     TEXT NOT NULL,         -- conflict or invalid
    name     TEXT NOT NULL,         -- its key, or else where it stood in the stream
    reading  BIGINT NOT NULL,       -- the latest one that met it
    reason   TEXT NOT NULL,         -- quotes nothing of the item, since no erasure reaches it
    PRIMARY KEY (tenant, batch_id, kind, name)
);
