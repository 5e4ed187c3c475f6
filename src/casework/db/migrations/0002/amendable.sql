ALTER TABLE tasks ADD COLUMN amendable BIGINT NOT NULL DEFAULT 1;

-- No graph of format 1 says `amendable: true`.
UPDATE tasks SET amendable = 0 WHERE kind = 'approval' AND queue_due IS NOT NULL AND EXISTS (
    SELECT 1 FROM runs WHERE runs.tenant = tasks.tenant AND runs.id = tasks.run_id
    AND substr(runs.queue, 1, 6) = 'graph:' AND runs.queue <> runs.workflow
);

-- Its starter, who is about to be excluded, must not keep it out of everyone else's queue.
UPDATE tasks
SET holder = NULL, state = CASE WHEN escalation IS NULL THEN 'open' ELSE 'escalated' END
WHERE amendable = 0 AND holder = (
    SELECT started_by FROM runs WHERE runs.tenant = tasks.tenant AND runs.id = tasks.run_id
);
