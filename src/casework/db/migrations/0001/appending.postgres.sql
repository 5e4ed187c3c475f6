-- `Transaction.append`, which is most of what a worker commits. It is a function because the server
-- keeps a function's plans, and prepared statements would not survive a connection pooler.
-- Returns the places, from 0, of the runs that it has left alone.
CREATE FUNCTION append_to_runs(tips json, records json, bodies json) RETURNS integer[]
LANGUAGE plpgsql AS $$
DECLARE
    tip record;
    place integer := 0;
    places integer[] := '{}';
    left_alone text[] := '{}';
BEGIN
    FOR tip IN SELECT * FROM json_to_recordset(tips) AS given (
        tenant text, id text, owner text, generation bigint, unread bigint,
        updated_at bigint, length bigint, head bytea
    ) LOOP
        PERFORM FROM runs r WHERE r.tenant = tip.tenant AND r.id = tip.id
            AND (r.owner, r.generation, r.unread)
                IS NOT DISTINCT FROM (tip.owner, tip.generation, tip.unread)
            FOR UPDATE SKIP LOCKED;
        IF FOUND THEN
            UPDATE runs r SET updated_at = tip.updated_at, length = tip.length, head = tip.head
                WHERE r.tenant = tip.tenant AND r.id = tip.id;
        ELSE
            places := places || place;
            left_alone := left_alone || (tip.id || ' ' || tip.tenant);
        END IF;
        place := place + 1;
    END LOOP;
    INSERT INTO journal SELECT * FROM json_populate_recordset(NULL::journal, records) j
        WHERE j.run_id || ' ' || j.tenant <> ALL (left_alone);
    INSERT INTO payloads SELECT * FROM json_populate_recordset(NULL::payloads, bodies) p
        WHERE p.run_id || ' ' || p.tenant <> ALL (left_alone);
    RETURN places;
END
$$;
