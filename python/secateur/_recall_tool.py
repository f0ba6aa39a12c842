"""The `recall` tool's schema and handler, shared by `Tools`, the Hermes plugin and the OpenAI Agents session."""

import json
from typing import Any

from ._errors import InvalidInputError, SecateurError
from ._store import Store
from ._types import Policy

NAME = "recall"
DESCRIPTION = (
    "Read the full text of an earlier tool result that was shortened to a one-line stub ending in `recall:` and 16 "
    "hex digits. A long text comes in pages: while next_offset is not null, call again with it as the offset."
)

_MAX_ANSWER_CHARS = 8000
_MIN_ANSWER_CHARS = 200
_ENVELOPE_CHARS = len(json.dumps({"content": "", "next_offset": 10**9, "total_chars": 10**9}))


def parameters() -> dict[str, Any]:
    """The tool's JSON schema. Each call returns a new copy, since frameworks modify it."""
    handle = {"type": "string", "description": "The end of the stub, such as recall:3fa94c07d1e2b856."}
    offset = {"type": "integer", "description": "The character to start at: 0, or the last next_offset."}
    return {"type": "object", "properties": {"handle": handle, "offset": offset}, "required": ["handle"]}


def parse(arguments: object) -> tuple[str, int]:
    """The handle and the offset of a call."""
    given = arguments if isinstance(arguments, dict) else {}
    handle, offset = given.get("handle"), str(given.get("offset") or 0)
    if not isinstance(handle, str) or not (offset.isdecimal() and len(offset) < 19):
        raise InvalidInputError("give `handle` as text, and `offset` as a whole number from 0")
    return handle, int(offset)


def page_chars(policy: Policy) -> int:
    """A page stays within `min_result_chars`, so that it is not pruned itself."""
    floor = None if policy.get("strategy") == "cost" else policy.get("min_result_chars")
    return min(max(floor or _MAX_ANSWER_CHARS, _MIN_ANSWER_CHARS), _MAX_ANSWER_CHARS) - _ENVELOPE_CHARS


def answer(store: Store, session_id: str, arguments: object, policy: Policy) -> str:
    """A page or an error, as JSON."""
    try:
        handle, offset = parse(arguments)
        page = store.recall_page(session_id, handle, offset=offset, max_chars=page_chars(policy))
    except SecateurError as error:
        return refusal(str(error))
    return json.dumps(page, ensure_ascii=False)


def refusal(why: str) -> str:
    return json.dumps({"error": why})
