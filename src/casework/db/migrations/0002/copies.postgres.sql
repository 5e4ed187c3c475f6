-- Every write but the usual commit begins with this: see `db/home_postgres.py`.
CREATE FUNCTION enter_lane(at_home boolean, lane text, number bigint) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF at_home IS NOT TRUE THEN
        RAISE 'the server or the database has changed under casework' USING ERRCODE = 'CW001';
    END IF;
    IF number = 1 THEN
        DELETE FROM casework.casework_lanes WHERE id IN (
            SELECT id FROM casework.casework_lanes
            WHERE used_at < (extract(epoch FROM now() - interval '48 hours') * 1000000)::bigint
            FOR UPDATE SKIP LOCKED
        );
    END IF;
    INSERT INTO casework.casework_lanes (id, commits, used_at)
    VALUES (lane, number, extract(epoch FROM now()) * 1000000)
    ON CONFLICT (id) DO UPDATE SET commits = excluded.commits, used_at = excluded.used_at;
END
$$;
