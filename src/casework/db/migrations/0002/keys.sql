-- One row, if the store is encrypted.
CREATE TABLE casework_keys (
    identity   BLOB NOT NULL,        -- of its key store
    seen       BIGINT NOT NULL,      -- how many destroyed keys it has acted on
    converting BIGINT NOT NULL
);

-- Which keys encrypt what. The keys of what has been pruned are listed under its subjects.
CREATE TABLE content_keys (
    tenant    TEXT NOT NULL,
    kind      TEXT NOT NULL,
    id        TEXT NOT NULL,
    part      TEXT NOT NULL,
    key       BLOB NOT NULL,
    was_clear BIGINT NOT NULL,       -- 1: the content was stored in the clear before
    PRIMARY KEY (tenant, kind, id, part, key)
);
CREATE INDEX content_keys_by_key ON content_keys (key);

-- Keys that a committed erasure has yet to destroy.
CREATE TABLE doomed_keys (
    tenant     TEXT NOT NULL,
    erasure_id TEXT NOT NULL,
    key        BLOB NOT NULL,
    was_clear  BIGINT NOT NULL,
    PRIMARY KEY (tenant, erasure_id, key)
);

-- 1: all that it took was only ever stored encrypted. 2: some was not. 0: it had no key to destroy.
ALTER TABLE erasures ADD COLUMN origin BIGINT NOT NULL DEFAULT 0;
