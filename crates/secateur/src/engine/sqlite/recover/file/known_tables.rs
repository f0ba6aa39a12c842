//! Stand-ins for the definitions of Hermes's main tables, for a file that has lost its own.

use rusqlite::Connection;

use super::table::{Field, Table};
use crate::engine::sqlite::create::TABLES;
use crate::error::Result;
use crate::hermes::cell::CellRef;

/// The tables that have the same columns in every release.
const UNCHANGED: [&str; 3] = ["schema_version", "state_meta", "system_prompts"];

const MESSAGES_START: &str = "id session_id role content tool_call_id tool_calls tool_name effect_disposition \
    timestamp token_count finish_reason reasoning reasoning_content reasoning_details codex_reasoning_items \
    codex_message_items platform_message_id observed";
const MESSAGES_END: &str = "display_kind display_metadata display_identity display_order message_uid \
    absorbed_message_uids tool_call_uids tool_call_uid";
const SESSIONS_FROM_0_19: &str = "id source user_id session_key chat_id chat_type thread_id display_name origin_json \
    expiry_finalized model model_config system_prompt parent_session_id started_at ended_at end_reason message_count \
    tool_call_count input_tokens output_tokens cache_read_tokens cache_write_tokens reasoning_tokens cwd git_branch \
    git_repo_root billing_provider billing_base_url billing_mode estimated_cost_usd actual_cost_usd cost_status \
    cost_source pricing_version title api_call_count handoff_state handoff_platform handoff_error \
    compression_failure_cooldown_until compression_failure_error compression_fallback_streak profile_name \
    rewind_count archived created_source system_prompt_hash git_metadata_generation title_source last_activity_at \
    last_activity_description last_activity_provenance compression_ineffective_count compression_recovery_deadline \
    compression_overload_streak transport_profile auto_archived pinned hidden last_read_at tool_names";
const SESSIONS_FROM_0_22: &str = "id source created_source user_id session_key chat_id chat_type thread_id \
    display_name origin_json expiry_finalized model model_config system_prompt system_prompt_hash parent_session_id \
    started_at ended_at end_reason message_count tool_call_count input_tokens output_tokens cache_read_tokens \
    cache_write_tokens reasoning_tokens cwd git_branch git_repo_root git_metadata_generation billing_provider \
    billing_base_url billing_mode estimated_cost_usd actual_cost_usd cost_status cost_source pricing_version title \
    title_source last_activity_at last_activity_description last_activity_provenance api_call_count handoff_state \
    handoff_platform handoff_error compression_failure_cooldown_until compression_failure_error \
    compression_fallback_streak compression_ineffective_count compression_recovery_deadline \
    compression_overload_streak profile_name transport_profile rewind_count archived auto_archived pinned hidden \
    last_read_at tool_names";
/// How many columns `messages` and `sessions` have in Hermes 0.19. Their orders are those of an upgraded store.
const WIDTHS_IN_0_19: [usize; 2] = [21, 46];

/// Definitions for those of the main tables that are not in `found`.
///
/// The column order of `messages` and `sessions` depends on who created the store. Of the known orders, the one is
/// taken that fits the most `shapes`. If two fit equally, or no message fits any, the table is left out. If no
/// session is left, any order will do for the placeholders.
pub(super) fn stand_ins(found: &[Table], shapes: &[Vec<CellRef<'_>>]) -> Result<Vec<Table>> {
    let template = Connection::open_in_memory()?;
    template.execute_batch(TABLES)?;
    let is_lost = |name: &&str| found.iter().all(|table| table.name != *name);
    let messages =
        ["active compacted api_content _compressed_summary", "_compressed_summary active compacted api_content"]
            .map(|flags| format!("{MESSAGES_START} {flags} {MESSAGES_END}"));
    let known = [
        ("messages", [messages[0].as_str(), &messages[1]], WIDTHS_IN_0_19[0]),
        ("sessions", [SESSIONS_FROM_0_19, SESSIONS_FROM_0_22], WIDTHS_IN_0_19[1]),
    ];
    let mut tables = Vec::new();
    for (name, orders, old_width) in known.into_iter().filter(|(name, ..)| is_lost(name)) {
        let ours = Table::describe(&template, name, 0)?;
        let in_order = |order: &str| {
            order.split(' ').filter_map(|it| ours.fields.iter().find(|field| field.name == it)).cloned().collect()
        };
        let candidates = [in_order(orders[0]), in_order(orders[1]), ours.fields.clone()];
        let mut scored = candidates.map(|fields| {
            let table = Table { fields, ..ours.clone() };
            let fitting = shapes.iter().filter(|shape| shape.len() >= old_width && table.resembles(shape));
            (fitting.clone().count(), fitting.map(Vec::len).max().unwrap_or(0), table)
        });
        scored.sort_by_key(|(count, ..)| *count);
        let [_, (second, ..), (best, width, mut table)] = scored;
        if best > second {
            table.fields.truncate(width);
            table.sql = definition(name, &table.fields);
            tables.push(table);
        } else if best == 0 && name == "sessions" {
            tables.push(ours);
        }
    }
    for name in UNCHANGED.into_iter().filter(is_lost) {
        tables.push(Table::describe(&template, name, 0)?);
    }
    Ok(tables)
}

fn definition(table: &str, fields: &[Field]) -> String {
    let column = |field: &Field| {
        let constraint = match field.name.as_str() {
            "id" if field.is_rowid => " PRIMARY KEY AUTOINCREMENT",
            "id" => " PRIMARY KEY",
            "session_id" => " NOT NULL REFERENCES sessions (id)",
            "parent_session_id" => " REFERENCES sessions (id)",
            _ if field.is_required => " NOT NULL",
            _ => "",
        };
        let default = field.default.as_ref().map(|value| format!(" DEFAULT {value}")).unwrap_or_default();
        format!("{} {}{constraint}{default}", field.name, field.declared_type)
    };
    format!("CREATE TABLE {table} ({})", fields.iter().map(column).collect::<Vec<_>>().join(", "))
}
