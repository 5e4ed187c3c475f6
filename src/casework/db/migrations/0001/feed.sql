CREATE TABLE changes (
    arrival  SERIAL PRIMARY KEY,
    tenant   TEXT NOT NULL,
    kind     TEXT NOT NULL,
    id       TEXT NOT NULL,
    at       BIGINT NOT NULL,
    position BIGINT NOT NULL        -- 0 until a reader numbers it, after its commit
);
CREATE INDEX changes_in_order ON changes (tenant, position, arrival);

-- Apart from the changes, so that pruning them never brings a position back.
CREATE TABLE feed_heads (
    tenant   TEXT NOT NULL PRIMARY KEY,
    position BIGINT NOT NULL
);

CREATE TABLE feed_checkpoints (
    tenant   TEXT NOT NULL,
    name     TEXT NOT NULL,
    position BIGINT NOT NULL,
    version  BIGINT NOT NULL,
    PRIMARY KEY (tenant, name)
);
