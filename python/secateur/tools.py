"""The tools `recall` and `search`, with which a model reads its own past. They need no framework."""

import json
import re
from collections.abc import Mapping
from typing import Any, Literal

from . import _recall_tool
from ._errors import InvalidInputError, SecateurError
from ._store import Store
from ._types import Hit

__all__ = ["Api", "Tools"]

Api = Literal["openai-chat", "openai-responses", "anthropic"]
"""OpenAI's Chat Completions or Responses, or Anthropic's Messages."""

_RECALL = (
    "Read the full text or the images behind a handle. Handles end shortened tool results, and are in summaries and "
    "search hits. A long text comes in pages: while next_offset is not null, call again with it as the offset."
)
_SEARCH = (
    "Search this whole conversation, including what was shortened or folded into a summary. Give a few distinctive "
    "words; the hits with most of them come first. Pass a hit's handle to `recall` to read it."
)
_HITS = 10
# A hit that is no tool result has no handle, so it is given one for the history from its id or time on.
_MOMENT = re.compile(r"at:(\d{1,18}):(\d{1,12}(?:\.\d{1,20})?)")
_DATA_URL = re.compile(r"data:(image/[\w.+-]+);base64,(.*)", re.DOTALL)


class Tools:
    """The definitions of both tools for one API, and the answers to their calls in one session."""

    def __init__(self, store: Store, session_id: str, api: Api) -> None:
        if api not in ("openai-chat", "openai-responses", "anthropic"):
            raise InvalidInputError(f"there is no API {api!r}", "give openai-chat, openai-responses or anthropic")
        self._store, self._session_id, self._api = store, session_id, api

    @property
    def definitions(self) -> list[dict[str, Any]]:
        """For the request's `tools`."""
        search = {"type": "object", "properties": {"query": {"type": "string"}}, "required": ["query"]}
        tools = [(_recall_tool.NAME, _RECALL, _recall_tool.parameters()), ("search", _SEARCH, search)]
        if self._api == "anthropic":
            return [{"name": name, "description": text, "input_schema": schema} for name, text, schema in tools]
        functions = [{"name": name, "description": text, "parameters": schema} for name, text, schema in tools]
        if self._api == "openai-chat":
            return [{"type": "function", "function": function} for function in functions]
        return [{"type": "function", **function, "strict": False} for function in functions]

    def handles(self, name: str) -> bool:
        """Whether this is the name of one of the two tools."""
        return name in (_recall_tool.NAME, "search")

    def call(self, name: str, arguments: str | Mapping[str, Any]) -> str | list[dict[str, Any]]:
        """The content of the tool's result: JSON text, or a list of the API's parts if it has images.

        Chat Completions takes no image in a result, so send such a list in a user's message after the results. A bad
        call is answered with an `error` for the model to read.
        """
        try:
            given = json.loads(arguments) if isinstance(arguments, str) else dict(arguments)
        except (ValueError, RecursionError):
            given = None
        if not self.handles(name) or not isinstance(given, dict):
            return _recall_tool.refusal("call `recall` or `search`, with a JSON object as the arguments")
        try:
            return self._search(given.get("query")) if name == "search" else self._recall(given)
        except SecateurError as error:
            return _recall_tool.refusal(str(error))

    def _search(self, query: object) -> str:
        if not isinstance(query, str):
            return _recall_tool.refusal("give `query` as text")
        hits = self._store.search(query, session_id=self._session_id, limit=_HITS, any=True)
        listed = [{"role": hit["role"], "snippet": hit["snippet"], "handle": _handle_of(hit)} for hit in hits]
        return json.dumps({"hits": listed}, ensure_ascii=False)

    def _recall(self, arguments: dict[str, Any]) -> str | list[dict[str, Any]]:
        handle, offset = _recall_tool.parse(arguments)
        max_chars = _recall_tool.page_chars({})
        if moment := _MOMENT.fullmatch(handle):
            row, time = int(moment[1]), float(moment[2])
            page = self._store.history_page(
                self._session_id, message_id=row, since=time, offset=offset or None, max_chars=max_chars
            )
            return json.dumps(page, ensure_ascii=False)
        page = self._store.recall_page(self._session_id, handle, offset=offset, max_chars=max_chars, images=True)
        urls = page.pop("images", [])
        text = json.dumps(page, ensure_ascii=False)
        if not urls or offset:
            return text
        text_part = {"type": "input_text" if self._api == "openai-responses" else "text", "text": text}
        return [text_part, *map(self._image_part, urls)]

    def _image_part(self, url: str) -> dict[str, Any]:
        if self._api == "openai-chat":
            return {"type": "image_url", "image_url": {"url": url}}
        if self._api == "openai-responses":
            return {"type": "input_image", "image_url": url, "detail": "auto"}
        data = _DATA_URL.fullmatch(url)
        source = {"type": "base64", "media_type": data[1], "data": data[2]} if data else {"type": "url", "url": url}
        return {"type": "image", "source": source}


def _handle_of(hit: Hit) -> str:
    return hit["handle"] or f"at:{hit['message_id']}:{max(hit['timestamp'] or 0, 0)!r}"
