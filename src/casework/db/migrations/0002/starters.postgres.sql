-- A graph's waiting approval excludes whoever started its run, or a run that it continues.
UPDATE tasks SET audience = jsonb_set(audience::jsonb, '{exclude}', (
    SELECT coalesce(jsonb_agg(name ORDER BY name COLLATE "C"), '[]') FROM (
        SELECT jsonb_array_elements_text(tasks.audience::jsonb -> 'exclude') AS name
        UNION SELECT started_by FROM runs WHERE tenant = tasks.tenant AND id = tasks.run_id
        UNION SELECT jsonb_array_elements_text(facts::jsonb -> 'earlier_starters') FROM journal
        WHERE tenant = tasks.tenant AND run_id = tasks.run_id AND seq = 1
    ) AS names WHERE name IS NOT NULL
))::text WHERE amendable = 0;
