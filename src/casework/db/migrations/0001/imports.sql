-- An event log that is imported again must find the cases that have closed.
CREATE INDEX case_keys_freed ON case_keys (tenant, namespace, value) WHERE held = 0;

-- Cases that a log has closed once. One that was reopened since then stays open.
CREATE TABLE imported_closings (
    tenant  TEXT NOT NULL,
    case_id TEXT NOT NULL,
    PRIMARY KEY (tenant, case_id)
);
