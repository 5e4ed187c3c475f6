-- Where the store was last known to be at home: see `db/home.py`. At most one row.
CREATE TABLE casework_home (
    since      BIGINT NOT NULL,     -- moves forward whenever the store is taken for a copy
    place      TEXT NOT NULL,       -- JSON: what the system says of the file or the database
    mark       BIGINT NOT NULL,     -- SQLite: counts commits
    doubted_at BIGINT               -- PostgreSQL: when a new timeline was first seen
);

-- PostgreSQL: one row that never changes, so only a restore gives it another transaction id.
-- It has no key, which makes tools that repack tables pass it over.
CREATE TABLE casework_anchor (since BIGINT NOT NULL);

-- PostgreSQL: how many commits each of a process's lanes has made.
CREATE TABLE casework_lanes (
    id      TEXT NOT NULL PRIMARY KEY,
    commits BIGINT NOT NULL,
    used_at BIGINT NOT NULL
);

-- The place, on a new timeline, in which the worker has found its last commits.
ALTER TABLE workers ADD COLUMN vouches_for TEXT;

-- Tenants whose data is a copy, until an operator answers.
CREATE TABLE copies (
    tenant TEXT NOT NULL PRIMARY KEY,
    reason TEXT NOT NULL,
    at     BIGINT NOT NULL
);
