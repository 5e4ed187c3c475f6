-- Addressed events that a wait has given back. They die or move on when their run ends.
CREATE INDEX events_given_back ON events (tenant, target) WHERE target IS NOT NULL AND claimed = 0;

UPDATE events SET expires_at = (
    SELECT r.updated_at FROM runs r WHERE r.tenant = events.tenant AND r.id = events.target
) WHERE target IS NOT NULL AND claimed = 0 AND EXISTS (
    SELECT 1 FROM runs r WHERE r.tenant = events.tenant AND r.id = events.target
        AND r.status IN ('completed', 'failed', 'cancelled') AND r.updated_at < events.expires_at
);

-- The order in which attempts linked one id. Format 1 did not keep it.
ALTER TABLE external_ids ADD COLUMN place BIGINT NOT NULL DEFAULT 0;
