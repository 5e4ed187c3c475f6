CREATE TABLE tasks (
    position   SERIAL PRIMARY KEY,
    tenant     TEXT NOT NULL,
    id         TEXT NOT NULL,
    kind       TEXT NOT NULL,
    content    BLOB NOT NULL,       -- summary, proposal and its type, evidence, confidence, cost
    audience   TEXT NOT NULL,       -- JSON: roles, excluded people, roles to escalate to
    rank       BIGINT NOT NULL,     -- the priority, 0 being the most urgent
    on_expiry  TEXT NOT NULL,
    case_id    TEXT,
    run_id     TEXT,
    opened_at  BIGINT NOT NULL,
    due        BIGINT,              -- as first given
    state      TEXT NOT NULL,
    holder     TEXT,
    escalation BIGINT,              -- its position in task_log
    decision   BLOB,
    queue_due  BIGINT,              -- while pending: its due instant, or the end of time
    sweep_at   BIGINT               -- while pending: its due instant
);
CREATE UNIQUE INDEX tasks_identity ON tasks (tenant, id);
CREATE INDEX tasks_queue ON tasks (tenant, rank, queue_due, opened_at, position)
    WHERE queue_due IS NOT NULL;
CREATE INDEX tasks_escalated ON tasks (tenant, escalation) WHERE escalation IS NOT NULL;
CREATE INDEX tasks_by_state ON tasks (tenant, state, position);
CREATE INDEX tasks_by_run ON tasks (tenant, run_id, position) WHERE run_id IS NOT NULL;
CREATE INDEX tasks_by_case ON tasks (tenant, case_id, position) WHERE case_id IS NOT NULL;
CREATE INDEX tasks_to_sweep ON tasks (tenant, sweep_at, position) WHERE sweep_at IS NOT NULL;
CREATE INDEX tasks_for_workers ON tasks (sweep_at, tenant) WHERE sweep_at IS NOT NULL;

CREATE TABLE task_log (
    position    SERIAL PRIMARY KEY,
    tenant      TEXT NOT NULL,
    task_id     TEXT NOT NULL,
    action      TEXT NOT NULL,
    at          BIGINT NOT NULL,
    recorded_at BIGINT NOT NULL,
    actor       TEXT,
    displaced   TEXT
);
CREATE INDEX task_log_by_task ON task_log (tenant, task_id, position);
