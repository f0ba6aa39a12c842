-- What schema 33 adds to a store of Hermes 0.22.

UPDATE schema_version SET version = 33;
ALTER TABLE sessions ADD runtime_revision INTEGER NOT NULL DEFAULT 0;
ALTER TABLE sessions ADD runtime_generation INTEGER NOT NULL DEFAULT 0;
ALTER TABLE sessions ADD transcript_revision INTEGER NOT NULL DEFAULT 0;
ALTER TABLE sessions ADD prompt_cache_clock TEXT;
CREATE INDEX idx_sessions_local_created_started ON sessions (created_source, started_at DESC) WHERE source = 'local';

CREATE TABLE IF NOT EXISTS gateway_routing (
    scope TEXT NOT NULL DEFAULT '', session_key TEXT NOT NULL, entry_json TEXT NOT NULL, updated_at REAL NOT NULL,
    PRIMARY KEY (scope, session_key)
);

CREATE TABLE runtime_epoch (
    singleton INTEGER PRIMARY KEY CHECK (singleton = 1), epoch INTEGER NOT NULL CHECK (epoch > 0),
    instance_id TEXT NOT NULL
);
INSERT INTO runtime_epoch VALUES (1, 1, 'model');

CREATE TABLE session_admissions (
    seq INTEGER PRIMARY KEY AUTOINCREMENT, admission_id TEXT NOT NULL UNIQUE, request_id TEXT NOT NULL,
    principal_id TEXT NOT NULL, target_session_id TEXT NOT NULL REFERENCES sessions (id) ON DELETE RESTRICT,
    lineage_json TEXT NOT NULL, payload_json TEXT NOT NULL, payload_digest TEXT NOT NULL,
    intent TEXT NOT NULL CHECK (intent IN ('queue', 'steer', 'redirect')),
    status TEXT NOT NULL CHECK (status IN ('queued', 'started', 'unknown', 'terminal')),
    outcome TEXT, owner_epoch INTEGER, generation INTEGER,
    UNIQUE (principal_id, target_session_id, request_id),
    CHECK (status != 'started' OR owner_epoch NOTNULL AND generation NOTNULL)
);
CREATE INDEX session_admissions_pending ON session_admissions (target_session_id, status, seq);

CREATE TABLE worker_executions (
    execution_id TEXT PRIMARY KEY, session_id TEXT NOT NULL REFERENCES sessions (id) ON DELETE RESTRICT,
    kind TEXT NOT NULL CHECK (kind IN ('cron', 'child', 'compute', 'kanban')),
    owner_epoch INTEGER NOT NULL, generation INTEGER NOT NULL,
    status TEXT NOT NULL CHECK (status IN ('registered', 'running', 'unknown', 'terminal')),
    adoption_digest TEXT NOT NULL, last_sequence INTEGER NOT NULL DEFAULT 0
);
CREATE INDEX idx_worker_executions_session_status ON worker_executions (session_id, status);

CREATE TABLE worker_receipts (
    execution_id TEXT NOT NULL REFERENCES worker_executions (execution_id) ON DELETE RESTRICT,
    sequence INTEGER NOT NULL CHECK (sequence > 0), payload_digest TEXT NOT NULL, result_json TEXT NOT NULL,
    PRIMARY KEY (execution_id, sequence)
);

CREATE TABLE resumable_subagents (
    subagent_id TEXT PRIMARY KEY, state TEXT NOT NULL, pinned INTEGER NOT NULL DEFAULT 0, stop_cause TEXT,
    owner_pid INTEGER, owner_started_at INTEGER, record_json TEXT NOT NULL,
    created_at REAL NOT NULL, updated_at REAL NOT NULL, expires_at REAL
);

CREATE TRIGGER sessions_runtime_ledger_delete_guard BEFORE DELETE ON sessions
WHEN old.id IN (SELECT target_session_id FROM session_admissions UNION ALL SELECT session_id FROM worker_executions)
BEGIN SELECT RAISE(ABORT, 'the session still has ledger rows'); END;

CREATE TRIGGER messages_transcript_revision_update AFTER UPDATE OF
    role, content, api_content, tool_calls, tool_call_id, tool_name, reasoning, reasoning_content, reasoning_details
ON messages BEGIN UPDATE sessions SET transcript_revision = 1 + transcript_revision WHERE new.session_id = id; END;

CREATE TRIGGER messages_display_revision_update AFTER UPDATE OF
    display_kind, display_metadata, codex_reasoning_items, codex_message_items
ON messages BEGIN UPDATE sessions SET transcript_revision = 1 + transcript_revision WHERE new.session_id = id; END;
