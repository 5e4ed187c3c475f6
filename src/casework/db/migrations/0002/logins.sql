-- The console's sessions. They are across tenants, since it is a login that says its tenant.
CREATE TABLE logins (
    digest   TEXT NOT NULL PRIMARY KEY,  -- SHA-256 of the cookie, which is stored nowhere
    identity TEXT NOT NULL,              -- JSON: the tenant, and a token's id or a person's rights
    ends_at  BIGINT NOT NULL,            -- however busy it is
    idle_at  BIGINT NOT NULL             -- unless it is used before
);
CREATE INDEX logins_by_idleness ON logins (idle_at);
