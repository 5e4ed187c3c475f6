-- The usual commit: see `db/appending.py`. It is a function because the server keeps a function's
-- plans, and prepared statements would not survive a connection pooler. It waits for no row, so it
-- cannot deadlock. Returns the places, from 1, of the appendages that it has stored.
-- A run is found by a sorted range of one id, which only the primary key can serve. While the table
-- is nearly empty any index would do for an equality, and that plan would be kept.
CREATE FUNCTION append_to_runs(appendages jsonb) RETURNS json LANGUAGE plpgsql
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_hashjoin = off
SET enable_mergejoin = off SET enable_sort = off SET jit = off
SET plan_cache_mode = force_generic_plan SET lock_timeout = '5s' AS $$
DECLARE
    places json;
BEGIN
    WITH free AS (
        SELECT place, a, found.address
        FROM jsonb_array_elements(appendages) WITH ORDINALITY given (a, place), LATERAL (
            SELECT ctid AS address FROM casework.runs
            WHERE tenant = a->>0 AND id BETWEEN a->>1 AND a->>1
                AND (owner, generation, length, unread)
                    IS NOT DISTINCT FROM (a->>2, (a->3)::bigint, (a->4)::bigint, 0)
            ORDER BY id FOR UPDATE SKIP LOCKED
        ) found
    ), moved AS (
        UPDATE casework.runs SET updated_at = (a->5)::bigint, length = (a->6)::bigint,
            head = decode(a->>7, 'base64')
        FROM free WHERE ctid = address RETURNING place, a->8 AS records
    ), added AS (
        INSERT INTO casework.journal
            (tenant, run_id, seq, kind, at, call, facts, digest, hash, salt, body)
        SELECT r->>0, r->>1, (r->2)::bigint, r->>3, (r->4)::bigint, (r->>5)::bigint, r->>6,
            decode(r->>7, 'base64'), decode(r->>8, 'base64'), decode(r->>9, 'base64'),
            decode(r->>10, 'base64')
        FROM moved, jsonb_array_elements(records) r
    )
    SELECT json_agg(place) INTO places FROM moved;
    RETURN places;
END
$$;
