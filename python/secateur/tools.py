"""The tools `recall` and `search`, with which a model reads its own past. They need no framework."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, Literal

from . import _recall_tool
from ._async_store import AsyncStore
from ._calls import Call, Calls
from ._errors import InvalidInputError, NotFoundError, SecateurError
from ._store import Store
from ._types import Hit, Policy

__all__ = ["Api", "AsyncTools", "Tools"]

Api = Literal["openai-chat", "openai-responses", "anthropic"]
"""OpenAI's Chat Completions or Responses, or Anthropic's Messages."""

RECALL_DESCRIPTION = (
    "Read the full text or the images behind a handle. Handles end shortened tool results, and are in summaries and "
    "search hits. A long text comes in pages: while next_offset is not null, call again with it as the offset."
)
SEARCH_DESCRIPTION = (
    "Search this whole conversation, including what was shortened or folded into a summary. Give a few distinctive "
    "words; the hits with most of them come first. Pass a hit's handle to `recall` to read it."
)
_HITS = 10
# A hit that is no tool result has no handle, so it is given one for the history from its id or time on.
_MOMENT = re.compile(r"at:(\d{1,18}):(\d{1,12}(?:\.\d{1,20})?)")
_DATA_URL = re.compile(r"data:(image/[\w.+-]+);base64,(.*)", re.DOTALL)

_Arguments = str | Mapping[str, Any]
_Content = str | list[dict[str, Any]]


def search_parameters() -> dict[str, Any]:
    return {"type": "object", "properties": {"query": {"type": "string"}}, "required": ["query"]}


class SessionReader:
    """Answers the calls of both tools in one session, for either client."""

    def __init__(self, calls: Calls, session_id: str, owner: str | None, policy: Policy | None) -> None:
        self._calls, self._session_id, self._owner = calls, session_id, owner
        self._max_chars = _recall_tool.page_chars(policy or {})

    def answer(self, name: str, arguments: _Arguments, *, images: bool = True) -> Call[tuple[str, list[str]]]:
        """JSON text, and the URLs of any images. Without `images`, a list of parts is recalled as its JSON."""
        given = None
        with suppress(ValueError, TypeError, RecursionError):
            given = json.loads(arguments) if isinstance(arguments, str) else dict(arguments)
        if name not in (_recall_tool.NAME, "search") or not isinstance(given, dict):
            return _recall_tool.refusal("call `recall` or `search`, with a JSON object as the arguments"), []
        try:
            yield from self._require_owner()
            result = yield from (self._search(given.get("query")) if name == "search" else self._recall(given, images))
        except SecateurError as error:
            return _recall_tool.refusal(str(error)), []
        urls = result.pop("images", [])
        return json.dumps(result, ensure_ascii=False), urls

    def _require_owner(self) -> Call[None]:
        if self._owner is not None:
            with suppress(NotFoundError):
                if (yield from self._calls.session_info(self._session_id))["owner"] == self._owner:
                    return
            raise NotFoundError(f"this user has no session {self._session_id!r}")

    def _search(self, query: object) -> Call[dict[str, Any]]:
        if not isinstance(query, str):
            raise InvalidInputError("give `query` as text")
        hits = yield from self._calls.search(query, session_id=self._session_id, limit=_HITS, any=True)
        return {"hits": [{"role": hit["role"], "snippet": hit["snippet"], "handle": _handle_of(hit)} for hit in hits]}

    def _recall(self, arguments: dict[str, Any], images: bool) -> Call[dict[str, Any]]:
        handle, offset = _recall_tool.parse(arguments)
        if moment := _MOMENT.fullmatch(handle):
            row, time = int(moment[1]), float(moment[2])
            page = yield from self._calls.history_page(
                self._session_id, message_id=row, since=time, offset=offset or None, max_chars=self._max_chars
            )
        else:
            page = yield from self._calls.recall_page(
                self._session_id, handle, offset=offset, max_chars=self._max_chars, images=images
            )
        return {key: value for key, value in page.items() if not (offset and key == "images")}


class _Definitions:
    def __init__(self, calls: Calls, session_id: str, api: Api, owner: str | None) -> None:
        if api not in ("openai-chat", "openai-responses", "anthropic"):
            raise InvalidInputError(f"there is no API {api!r}", "give openai-chat, openai-responses or anthropic")
        self._reader, self._api = SessionReader(calls, session_id, owner, None), api

    @property
    def definitions(self) -> list[dict[str, Any]]:
        """For the request's `tools`."""
        tools = [
            (_recall_tool.NAME, RECALL_DESCRIPTION, _recall_tool.parameters()),
            ("search", SEARCH_DESCRIPTION, search_parameters()),
        ]
        if self._api == "anthropic":
            return [{"name": name, "description": text, "input_schema": schema} for name, text, schema in tools]
        functions = [{"name": name, "description": text, "parameters": schema} for name, text, schema in tools]
        if self._api == "openai-chat":
            return [{"type": "function", "function": function} for function in functions]
        return [{"type": "function", **function, "strict": False} for function in functions]

    def handles(self, name: str) -> bool:
        """Whether this is the name of one of the two tools."""
        return name in (_recall_tool.NAME, "search")


class Tools(_Definitions):
    """The definitions of both tools for one API, and the answers to their calls in one session.

    With `owner`, they read nothing unless the session belongs to that user.
    """

    def __init__(self, store: Store, session_id: str, api: Api, *, owner: str | None = None) -> None:
        if not isinstance(store, Store):
            raise InvalidInputError(f"`store` is {type(store).__name__}, not Store", "an AsyncStore has `AsyncTools`")
        super().__init__(store._calls, session_id, api, owner)
        self._store = store

    def call(self, name: str, arguments: _Arguments) -> _Content:
        """The content of the tool's result: JSON text, or a list of the API's parts if it has images.

        Chat Completions takes no image in a result, so send such a list in a user's message after the results. A bad
        call is answered with an `error` for the model to read.
        """
        return content_for(self._api, *self._store._run(self._reader.answer(name, arguments)))


class AsyncTools(_Definitions):
    """`Tools` for an `AsyncStore`."""

    def __init__(self, store: AsyncStore, session_id: str, api: Api, *, owner: str | None = None) -> None:
        if not isinstance(store, AsyncStore):
            raise InvalidInputError(f"`store` is {type(store).__name__}, not AsyncStore", "a Store has `Tools`")
        super().__init__(store._calls, session_id, api, owner)
        self._store = store

    async def call(self, name: str, arguments: _Arguments) -> _Content:
        """As `Tools.call`."""
        return content_for(self._api, *await self._store._run(self._reader.answer(name, arguments)))


def content_for(api: Api, text: str, image_urls: list[str]) -> _Content:
    if not image_urls:
        return text
    text_part = {"type": "input_text" if api == "openai-responses" else "text", "text": text}
    return [text_part, *(image_part(api, url) for url in image_urls)]


def image_part(api: Api, url: str) -> dict[str, Any]:
    if api == "openai-chat":
        return {"type": "image_url", "image_url": {"url": url}}
    if api == "openai-responses":
        return {"type": "input_image", "image_url": url, "detail": "auto"}
    data = _DATA_URL.fullmatch(url)
    source = {"type": "base64", "media_type": data[1], "data": data[2]} if data else {"type": "url", "url": url}
    return {"type": "image", "source": source}


def _handle_of(hit: Hit) -> str:
    return hit["handle"] or f"at:{hit['message_id']}:{max(hit['timestamp'] or 0, 0)!r}"
