-- Users' text is `bytea`, since `text` refuses NUL and broken UTF-8. Every key of a session's data starts with its id,
-- so that the tables can be partitioned by it. docs/formats/store.md describes `cells`.

CREATE TABLE secateur.sessions (
    id bytea PRIMARY KEY,
    -- The session's row in Hermes's format. The columns up to `delegate_from` are copies from it, for lookups.
    cells bytea NOT NULL,
    owner bytea,
    source bytea,
    started_at float8 NOT NULL,
    title bytea,
    has_unique_title boolean NOT NULL,
    parent_id bytea,
    delegate_from bytea,
    -- The parent of an imported session, until that is imported too.
    awaited_parent bytea,
    last_row_id bigint NOT NULL,
    -- Changes with every write to the messages but an append.
    edit_mark bigint NOT NULL,
    -- These two tell a writer whose connection broke whether it has committed.
    write_count bigint NOT NULL,
    recent_writes bigint[] NOT NULL,
    -- The system prompt and the rows of other tables. They are apart, so that an append does not rewrite them.
    attachments bytea NOT NULL
) WITH (fillfactor = 70);
CREATE INDEX sessions_by_start ON secateur.sessions (started_at, id);
CREATE INDEX sessions_by_owner ON secateur.sessions (owner, started_at, id) WHERE owner IS NOT NULL;
CREATE INDEX sessions_by_parent ON secateur.sessions (parent_id) WHERE parent_id IS NOT NULL;
CREATE INDEX sessions_by_delegate ON secateur.sessions (delegate_from) WHERE delegate_from IS NOT NULL;
CREATE INDEX sessions_by_awaited ON secateur.sessions (awaited_parent) WHERE awaited_parent IS NOT NULL;
CREATE UNIQUE INDEX sessions_by_title ON secateur.sessions (title) WHERE has_unique_title;

CREATE TABLE secateur.messages (
    session_id bytea NOT NULL,
    id bigint NOT NULL,
    active bigint NOT NULL,
    compacted bigint NOT NULL,
    "timestamp" float8,
    word_count integer NOT NULL,
    role bytea,
    content bytea,
    -- The row's other values, and any that does not have its column's type.
    cells bytea NOT NULL,
    -- Hashes of its words. They only name the candidates of a search.
    words integer[] NOT NULL,
    PRIMARY KEY (session_id, id)
);
CREATE INDEX messages_live ON secateur.messages (session_id, id) WHERE active <> 0;
CREATE INDEX messages_by_time ON secateur.messages (session_id, "timestamp");
CREATE INDEX messages_by_word ON secateur.messages USING gin (words);

CREATE TABLE secateur.append_receipts (
    session_id bytea NOT NULL,
    key_hash bytea NOT NULL,
    receipt bytea NOT NULL,
    PRIMARY KEY (session_id, key_hash)
);

CREATE TABLE secateur.import_marks (key bytea PRIMARY KEY, mark bytea NOT NULL);
