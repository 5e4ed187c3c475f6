-- For finding things by a bare name, in any letter case.
CREATE INDEX run_keys_folded ON run_keys (tenant, lower(key), run_id);
CREATE INDEX run_tags_folded ON run_tags (tenant, lower(value), run_id);
CREATE INDEX external_ids_folded ON external_ids (tenant, lower(external_id), run_id);
CREATE INDEX case_keys_folded ON case_keys (tenant, lower(value), case_id);

CREATE INDEX tasks_newest ON tasks (tenant, state, opened_at, id);
CREATE INDEX task_log_decisions ON task_log (tenant, at, task_id)
    WHERE action IN ('approved', 'denied');
-- Its condition is spelled otherwise, or SQLite could take the index above for a rare person.
CREATE INDEX task_log_decisions_by ON task_log (tenant, actor, at, task_id)
    WHERE action IN ('denied', 'approved');
