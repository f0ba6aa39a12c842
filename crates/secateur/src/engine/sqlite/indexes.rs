//! The SQL that creates the word and trigram indexes in layout 3, and the triggers that keep them up to date.

use crate::hermes::limits::INDEXED_RESULT_CHARS;

pub(crate) const WORD_INDEX: &str = "messages_fts";
pub(crate) const TRIGRAM_INDEX: &str = "messages_fts_trigram";
/// How much FTS5 buffers in memory before it writes a segment. Fewer segments mean less merging.
pub(crate) const BUFFER_BYTES: u32 = 24 << 20;

/// The SQL that creates both indexes, empty, with the views that they read and the triggers that feed them.
pub(crate) fn create_all() -> String {
    format!(include_str!("sql/search_indexes.sql"), indexed_chars = INDEXED_RESULT_CHARS) + &create_triggers()
}

/// The SQL for the six triggers. Hermes looks them up by name. Each must index exactly what its index's view returns.
fn create_triggers() -> String {
    let word_values = |row: &str| {
        format!(
            "CASE {row}.role WHEN 'tool' THEN substr(ifnull({row}.content, ''), 1, {INDEXED_RESULT_CHARS}) \
             ELSE {row}.content END, {row}.tool_name, {row}.tool_calls"
        )
    };
    let trigram_values = |row: &str| {
        format!(
            "{row}.content, {row}.tool_name FROM sessions AS owner \
             WHERE {row}.role != 'tool' AND owner.id = {row}.session_id AND owner.source NOT IN ('cron', 'subagent') \
             AND CASE WHEN json_valid(owner.model_config) \
             THEN json_extract(owner.model_config, '$._delegate_from') END IS NULL"
        )
    };
    triggers_of(WORD_INDEX, &["content", "tool_name", "tool_calls"], word_values)
        + &triggers_of(TRIGRAM_INDEX, &["content", "tool_name"], trigram_values)
}

fn triggers_of(index: &str, columns: &[&str], values: impl Fn(&str) -> String) -> String {
    let names = columns.join(", ");
    let add = format!("INSERT INTO {index} (rowid, {names}) SELECT new.id, {};", values("new"));
    let remove = format!("INSERT INTO {index} ({index}, rowid, {names}) SELECT 'delete', old.id, {};", values("old"));
    let of_row = |row: &str| columns.iter().map(|name| format!("{row}.{name}, ")).collect::<String>() + row + ".role";
    let (old, new) = (of_row("old"), of_row("new"));
    let (old_is_indexed, new_is_indexed) = (outside_backfill("old"), outside_backfill("new"));
    format!(
        "CREATE TRIGGER {index}_insert AFTER INSERT ON messages\nWHEN {new_is_indexed}\nBEGIN\n  {add}\nEND;\n\
         CREATE TRIGGER {index}_delete AFTER DELETE ON messages\nWHEN {old_is_indexed}\nBEGIN\n  {remove}\nEND;\n\
         CREATE TRIGGER {index}_update AFTER UPDATE OF {names}, role ON messages\n\
         WHEN ({old}) IS NOT ({new}) AND {old_is_indexed}\nBEGIN\n  {remove}\n  {add}\nEND;\n"
    )
}

/// An SQL condition: the row is not waiting for a backfill. While Hermes refills an index, the ids above its progress
/// mark and up to its high-water mark are not indexed yet, so the triggers must skip them.
fn outside_backfill(row: &str) -> String {
    let mark = |key: &str| format!("ifnull((SELECT value + 0 FROM state_meta WHERE key = 'fts_rebuild_{key}'), -1)");
    format!("{row}.id NOT BETWEEN {} + 1 AND {}", mark("progress"), mark("high_water"))
}
