-- The rows of an application's outbox that this store has taken.
CREATE TABLE outbox_receipts (
    tenant TEXT NOT NULL,
    id     TEXT NOT NULL,
    PRIMARY KEY (tenant, id)
);
