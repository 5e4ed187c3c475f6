-- The subjects and cases that have been erased, so that an outbox or a log cannot bring them back.
CREATE TABLE tombstones (
    tenant TEXT NOT NULL,
    digest TEXT NOT NULL,            -- keyed by the tenant's secret
    at     BIGINT NOT NULL,          -- data from until then is erased
    PRIMARY KEY (tenant, digest)
);
