-- A graph's waiting approval excludes whoever started its run, or a run that it continues.
UPDATE tasks SET audience = json_set(audience, '$.exclude', json((
    SELECT json_group_array(name) FROM (
        SELECT value AS name FROM json_each(tasks.audience, '$.exclude')
        UNION SELECT started_by FROM runs WHERE tenant = tasks.tenant AND id = tasks.run_id
        UNION SELECT value FROM journal, json_each(journal.facts, '$.earlier_starters')
        WHERE tenant = tasks.tenant AND run_id = tasks.run_id AND seq = 1
    ) WHERE name IS NOT NULL
))) WHERE amendable = 0;
