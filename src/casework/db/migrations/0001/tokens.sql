CREATE TABLE tokens (
    position   SERIAL PRIMARY KEY,
    tenant     TEXT NOT NULL,
    id         TEXT NOT NULL,
    digest     TEXT NOT NULL,        -- SHA-256 of the secret, which is stored nowhere
    actor      TEXT NOT NULL,
    grants     TEXT NOT NULL,        -- JSON: roles and scopes
    created_at BIGINT NOT NULL,
    expires_at BIGINT,
    revoked_at BIGINT
);
CREATE UNIQUE INDEX tokens_identity ON tokens (tenant, id);
CREATE INDEX tokens_in_order ON tokens (tenant, position);
-- Across tenants, since it is the token that says which tenant a request is for.
CREATE UNIQUE INDEX tokens_by_secret ON tokens (digest);
CREATE INDEX tokens_by_actor ON tokens (tenant, actor) WHERE revoked_at IS NULL;
