-- Definitions only. What a run holds (its input, configuration and edits) is in its journal.

CREATE TABLE graphs (
    tenant   TEXT NOT NULL,
    name     TEXT NOT NULL,
    active   BIGINT,
    latest   BIGINT,
    archived BIGINT NOT NULL,
    PRIMARY KEY (tenant, name)
);

CREATE TABLE graph_drafts (
    tenant        TEXT NOT NULL,
    id            TEXT NOT NULL,
    name          TEXT NOT NULL,
    generation    BIGINT NOT NULL,
    source        BLOB NOT NULL,
    base_revision BIGINT,
    base_draft    TEXT,
    package       TEXT,
    actor         TEXT NOT NULL,
    updated_at    BIGINT NOT NULL,
    PRIMARY KEY (tenant, id)
);
CREATE INDEX graph_drafts_by_name ON graph_drafts (tenant, name, id);
CREATE INDEX graph_drafts_by_package ON graph_drafts (tenant, package) WHERE package IS NOT NULL;

-- What a graph does, as canonical JSON under its SHA-256.
CREATE TABLE graph_contents (
    tenant  TEXT NOT NULL,
    digest  TEXT NOT NULL,
    content BLOB NOT NULL,
    PRIMARY KEY (tenant, digest)
);

CREATE TABLE graph_revisions (
    tenant       TEXT NOT NULL,
    name         TEXT NOT NULL,
    number       BIGINT NOT NULL,
    digest       TEXT NOT NULL,
    source       BLOB NOT NULL,
    package      TEXT,
    actor        TEXT NOT NULL,
    published_at BIGINT NOT NULL,
    titles       BLOB NOT NULL,     -- JSON, by node: so that drawing need not parse the source
    PRIMARY KEY (tenant, name, number)
);

CREATE TABLE graph_log (
    tenant   TEXT NOT NULL,
    name     TEXT NOT NULL,
    seq      BIGINT NOT NULL,
    action   TEXT NOT NULL,
    revision BIGINT,
    actor    TEXT NOT NULL,
    at       BIGINT NOT NULL,
    PRIMARY KEY (tenant, name, seq)
);

CREATE TABLE graph_presets (
    tenant     TEXT NOT NULL,
    graph      TEXT NOT NULL,
    name       TEXT NOT NULL,
    generation BIGINT NOT NULL,
    revision   BIGINT NOT NULL,
    content    BLOB,                -- JSON: config and limits. NULL once deleted: its generation stays
    PRIMARY KEY (tenant, graph, name)
);

CREATE TABLE graph_packages (
    tenant     TEXT NOT NULL,
    name       TEXT NOT NULL,
    generation BIGINT NOT NULL,
    digests    TEXT NOT NULL,       -- JSON, by graph: of its last publication
    PRIMARY KEY (tenant, name)
);

-- The sets of handlers that graphs need. A worker serves each set that it has in full.
CREATE TABLE graph_queues (
    tenant TEXT NOT NULL,
    queue  TEXT NOT NULL,
    needs  TEXT NOT NULL,           -- JSON: the names of calls and of workflows
    PRIMARY KEY (tenant, queue)
);
