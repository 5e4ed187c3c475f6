-- For finding things by a bare name, in any letter case.
CREATE INDEX run_keys_folded ON run_keys (tenant, lower(key), run_id);
CREATE INDEX run_tags_folded ON run_tags (tenant, lower(value), run_id);
CREATE INDEX external_ids_folded ON external_ids (tenant, lower(external_id), run_id);
CREATE INDEX case_keys_folded ON case_keys (tenant, lower(value), case_id);

-- An effect's key has a fixed place in its call's payload. Its start is enough to find it.
CREATE INDEX journal_effect_keys ON journal (substr(body, 85, 12))
    WHERE kind = 'called' AND substr(facts, 10, 6) IN ('effect', 'operat');

CREATE INDEX tasks_newest ON tasks (tenant, state, opened_at, id);
CREATE INDEX task_log_decisions ON task_log (tenant, at, task_id, position)
    WHERE action IN ('approved', 'denied');
CREATE INDEX task_log_verdicts_by ON task_log (tenant, lower(actor), at, task_id, position, action)
    WHERE action IN ('approved', 'denied', 'endorsed', 'amended');
CREATE INDEX task_log_reopenings ON task_log (tenant, task_id, position) WHERE action = 'reopened';
