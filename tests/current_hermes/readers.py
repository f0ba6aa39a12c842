"""The replay and the three displays. A user turn that was merged into a summary is grouped by its uid only."""

import hashlib
import json


def rows_of(connection, sessions):
    marks = ", ".join("?" * len(sessions))
    return connection.execute(f"SELECT * FROM messages WHERE session_id IN ({marks}) ORDER BY id", sessions).fetchall()


def identity(row):
    """Equal for the rows of which one is displayed."""
    calls = json.loads(row["tool_calls"] or "[]") if row["role"] == "assistant" else []
    content, made = (None, tuple(call["id"] for call in calls)) if calls else (row["content"], row["tool_calls"])
    key = (row["role"], content, row["timestamp"], row["tool_call_id"], made, row["tool_name"])
    return hashlib.sha256(repr(key).encode()).digest()


def replay(connection, session):
    return [row for row in rows_of(connection, [session]) if row["active"]]


def paged(connection, session):
    """One row for each stored slot. Withdrawn rows hide nothing here."""
    fill_slots(connection, session)
    slots = {}
    for row in _candidates(rows_of(connection, [session])):
        slots.setdefault(row["display_order"], []).append(row)
    return [max(slots[slot], key=_preference) for slot in sorted(slots)]


def resumed(connection, *chain):
    """The display of one session, or of a chain of segments. A message whose newest row is withdrawn is hidden."""
    rows = rows_of(connection, chain)
    newest = {token: row for row in rows for token in _tokens(row)}
    groups = {}
    for row, key in _with_groups(_candidates(rows)):
        groups.setdefault(key, []).append(row)
    chosen = [max(group, key=_preference) for group in groups.values()]
    return [row for row in chosen if all(_is_visible(newest[token]) for token in _tokens(row))]


def fill_slots(connection, session):
    """Folds the session anew if a visible row lacks a display column."""
    visible = filter(_is_visible, rows_of(connection, [session]))
    if any(None in (row["display_order"], row["display_identity"]) for row in visible):
        refold(connection, session)


def refold(connection, session):
    """A group takes the slot of its first row, which keeps its own while its stored identity is right."""
    slots = {}
    for row, key in _with_groups(filter(_is_visible, rows_of(connection, [session]))):
        own = row["display_order"] if row["display_identity"] == key else None
        slot = slots.setdefault(key, own or row["id"])
        update = "UPDATE messages SET display_identity = ?, display_order = ? WHERE id = ?"
        connection.execute(update, [key, slot, row["id"]])


def _is_visible(row):
    return row["active"] or row["compacted"]


def _preference(row):
    return row["active"], row["id"]


def _tokens(row):
    own = identity(row) if _is_visible(row) else row["display_identity"] or identity(row)
    return filter(None, [own, row["message_uid"], *json.loads(row["absorbed_message_uids"] or "[]")])


def _with_groups(rows):
    """A summary joins the group of the first other row with its uid."""
    first = {}
    for row in rows:
        key, uid = identity(row), row["message_uid"]
        if uid and not row["_compressed_summary"]:
            first.setdefault(uid, key)
        yield row, first.get(uid, key) if row["_compressed_summary"] else key


def _candidates(rows):
    """The rows that can be displayed: visible, not for the model alone, and no later copy of an archived result."""
    rows = [
        row for row in rows if _is_visible(row) and not json.loads(row["display_metadata"] or "{}").get("model_only")
    ]
    results = [row for row in rows if row["role"] == "tool" and row["message_uid"] and row["display_order"] is not None]
    versions, later = {}, set()
    for row in results:
        versions.setdefault((row["session_id"], row["message_uid"], row["timestamp"]), []).append(row)
    for group in versions.values():
        archived = [(row["display_order"], row["id"]) for row in group if not row["active"]]
        for row in group:
            own = row["display_order"]
            if any(slot < own or (slot == own and id_ < min(slot, row["id"])) for slot, id_ in archived):
                later.add(row["id"])
    return [row for row in rows if row["id"] not in later]
