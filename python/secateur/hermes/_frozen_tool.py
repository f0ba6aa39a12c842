"""The `frozen_sessions` tool, with which Hermes's agent searches and reads what its own search no longer sees."""

import json
from typing import Any

from .._recall_tool import refusal
from .._store import Store

NAME = "frozen_sessions"

_DESCRIPTION = (
    "Search or read old conversations that were moved to cold storage, which session_search does not see. Give `query` "
    "to search. Give the `session_id` of a hit to read it, from its `timestamp` on; or add a `handle` to read one tool "
    "result in full. While next_offset is not null, call again with it as the offset."
)
_PARAMETERS = {
    "query": "string",
    "session_id": "string",
    "timestamp": "number",
    "handle": "string",
    "offset": "integer",
}
_MOST_HITS = 10
_PAGE_CHARS = 7500


def schema() -> dict[str, Any]:
    properties = {name: {"type": kind} for name, kind in _PARAMETERS.items()}
    return {"name": NAME, "description": _DESCRIPTION, "parameters": {"type": "object", "properties": properties}}


def answer(store: Store, user: str | None, arguments: dict[str, Any]) -> str:
    """Hits, a page or an error, as JSON. In a gateway's chat, `user` confines it to that person's sessions."""
    query, session, timestamp, handle, offset = (arguments.get(name) or None for name in _PARAMETERS)
    result: object
    if query:
        own = {"user": user} if user else None
        hits = store.search(str(query), session_id=session, frozen=True, any=True, limit=_MOST_HITS, filter=own)
        result = {"hits": hits}
    elif not session:
        return refusal("give a `query` or a `session_id`")
    elif not _may_read(store, session, user):
        return refusal("there is no such frozen session; search first, and give the whole session_id of a hit")
    elif handle:
        result = store.recall_page(session, handle, offset=offset or 0, max_chars=_PAGE_CHARS)
    else:
        result = store.history_page(session, since=timestamp, offset=offset, max_chars=_PAGE_CHARS)
    return json.dumps(result, ensure_ascii=False)


def _may_read(store: Store, session_id: object, user: str | None) -> bool:
    frozen = store.list_sessions(frozen=True, limit=2**31)
    return any(entry["id"] == session_id and user in (None, entry.get("user_id")) for entry in frozen)
