CREATE TABLE events (
    position   SERIAL PRIMARY KEY,
    tenant     TEXT NOT NULL,
    source     TEXT NOT NULL,
    id         TEXT NOT NULL,
    kind       TEXT NOT NULL,
    keys       BLOB NOT NULL,
    payload    BLOB NOT NULL,
    target     TEXT,                -- the run that it is addressed to
    broadcast  BIGINT NOT NULL,
    sent_at    BIGINT NOT NULL,
    expires_at BIGINT NOT NULL,
    claimed    BIGINT NOT NULL,     -- by how many waits. Unclaimed and expired is a dead letter
    erased     BIGINT NOT NULL DEFAULT 0
);
CREATE UNIQUE INDEX events_identity ON events (tenant, source, id);
CREATE INDEX events_unclaimed ON events (tenant, expires_at, position)
    WHERE claimed = 0 AND erased = 0;

-- A route is the digest of a kind and one key. Offers and waits meet on routes.
CREATE TABLE event_offers (
    tenant TEXT NOT NULL,
    route  TEXT NOT NULL,
    event  BIGINT NOT NULL,
    PRIMARY KEY (tenant, route, event)
);

CREATE TABLE event_waits (
    position  SERIAL PRIMARY KEY,
    tenant    TEXT NOT NULL,
    route     TEXT NOT NULL,
    run_id    TEXT NOT NULL,
    call      BIGINT NOT NULL,
    keys      BLOB NOT NULL,
    match_all BIGINT NOT NULL,
    until     BIGINT
);
CREATE INDEX event_waits_by_route ON event_waits (tenant, route, position);
CREATE INDEX event_waits_by_run ON event_waits (tenant, run_id, call);

-- Which runs have had a broadcast.
CREATE TABLE event_receipts (
    tenant TEXT NOT NULL,
    event  BIGINT NOT NULL,
    run_id TEXT NOT NULL,
    PRIMARY KEY (tenant, event, run_id)
);
