"""Appending, compacting, pruning in place and undoing. Hermes 0.22's triggers maintain the display slots."""

from .readers import fill_slots, identity, refold, replay
from .schema import insert

BLANK = dict.fromkeys(["content", "tool_call_id", "tool_calls", "tool_name"])


def append(connection, session, message):
    row = BLANK | message | {"session_id": session, "active": 1, "compacted": 0}
    row |= {"id": None, "display_identity": identity(row), "display_order": None}
    insert(connection, "messages", row)
    _recount(connection, session)


def compact(connection, session, messages, tail=0):
    """Inserts the messages anew. Of the live rows, the last `tail` are withdrawn and the others archived."""
    for from_end, row in enumerate(reversed(replay(connection, session))):
        connection.execute("UPDATE messages SET active = 0, compacted = ? WHERE id = ?", [from_end >= tail, row["id"]])
    for message in messages:
        append(connection, session, message)
    refold(connection, session)


def prune_in_place(connection, session, row_id, stub):
    """The twin is archived with the row's uid, timestamp, identity and slot, and is not marked as model-only."""
    fill_slots(connection, session)
    [row] = [row for row in replay(connection, session) if row["id"] == row_id]
    insert(connection, "messages", row | {"id": None, "active": 0, "compacted": 1, "display_order": None})
    group = "SELECT * FROM messages WHERE session_id = ? AND display_identity = ? AND (active OR compacted) AND id != ?"
    peers = connection.execute(group, [session, row["display_identity"], row_id]).fetchall()
    connection.execute("UPDATE messages SET content = ? WHERE id = ?", [stub, row_id])
    for it in [*peers, row | {"display_identity": identity(row | {"content": stub})}]:
        update = (
            "UPDATE messages SET display_identity = :display_identity, display_order = :display_order WHERE id = :id"
        )
        connection.execute(update, it)


def undo(connection, session, from_id):
    """Withdraws the live rows from this one on. Their twins stay archived."""
    connection.execute("UPDATE messages SET active = 0 WHERE session_id = ? AND active AND id >= ?", [session, from_id])
    _recount(connection, session)


def _recount(connection, session):
    counts = "SELECT count(*), total(json_array_length(tool_calls)) FROM messages WHERE session_id = ?1 AND active"
    connection.execute(f"UPDATE sessions SET (message_count, tool_call_count) = ({counts}) WHERE id = ?1", [session])
