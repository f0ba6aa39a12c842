"""The settings that every adapter takes, and the steps that apply them to a session."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from .. import _recall_tool, tools
from .._calls import Call, Calls, require_summarizer
from .._errors import AlreadyExistsError, InvalidInputError, NotFoundError, OverBudgetError
from .._store import Store
from .._types import FitReport, Message, Policy, SessionInfo, Summarize

# Many agents have a `search` of their own.
SEARCH_NAME = "search_history"


def tool_definitions() -> list[tuple[str, str, dict[str, Any]]]:
    """The name, description and JSON schema of each tool."""
    return [
        (_recall_tool.NAME, tools.RECALL_DESCRIPTION, _recall_tool.parameters()),
        (SEARCH_NAME, tools.SEARCH_DESCRIPTION, tools.search_parameters()),
    ]


def owner_in(owner: str | Callable[[Any], str] | None, context: object) -> str | None:
    """A function must name an owner, since None would open every user's sessions."""
    found = owner(context) if callable(owner) else owner
    if owner is not None and not (isinstance(found, str) and found):
        raise InvalidInputError(f"`owner` is {found!r}", "give the user's id as text")
    return found


class Settings:
    """They are checked at once, so that a mistake does not wait for the first long conversation."""

    def __init__(
        self, store: Store, source: str, prune: Policy | None, budget: int | None, summarize: Summarize | None
    ) -> None:
        if budget is not None and (type(budget) is not int or budget <= 0):
            raise InvalidInputError(f"`budget` is {budget!r}", "give a whole number of tokens above 0")
        require_summarizer(summarize)
        if summarize is not None and budget is None:
            raise InvalidInputError("`summarize` needs a `budget`")
        if prune is not None:
            try:
                store.plan([], prune)
            except InvalidInputError as error:
                raise InvalidInputError(f"`prune` is not a policy: {error.args[0]}", "see `Policy`") from None
        self.source, self.prune, self.budget, self.summarize = source, prune, budget, summarize
        self.shortens = prune is not None or budget is not None


class Conversation:
    """One session, as one owner may use it. Without an owner, any session may be used."""

    def __init__(self, calls: Calls, settings: Settings, session_id: str, owner: str | None) -> None:
        self.calls, self.settings, self.id, self.owner = calls, settings, session_id, owner

    def info(self) -> Call[SessionInfo]:
        """Fails if the session is missing, or is not this owner's."""
        info = yield from self.calls.session_info(self.id)
        if self.owner is not None and info["owner"] != self.owner:
            message = f"session {self.id!r} does not belong to {self.owner!r}"
            raise AlreadyExistsError(message, "give each user's conversations ids of their own")
        return info

    def require_owner(self, or_frozen: bool) -> Call[None]:
        """As `info`, but with `or_frozen` it also accepts a frozen session of this owner."""
        try:
            yield from self.info()
        except NotFoundError:
            frozen = (
                (yield from self.calls.list_sessions(frozen=True, owner=self.owner, limit=2**31)) if or_frozen else []
            )
            if all(entry["id"] != self.id for entry in frozen):
                raise

    def open(self) -> Call[SessionInfo]:
        """As `info`, but it creates a missing session."""
        with suppress(NotFoundError):
            return (yield from self.info())
        with suppress(AlreadyExistsError):
            yield from self.calls.create_session(self.id, source=self.settings.source, owner=self.owner)
        return (yield from self.info())

    def prune(self) -> Call[None]:
        if self.settings.prune is not None:
            yield from self.calls.prune(self.id, self.settings.prune)

    def fit(self, others: list[Message], extra: int = 0) -> Call[FitReport | None]:
        """Leaves room for `others` and `extra` tokens, which the request has besides the transcript."""
        budget, policy, summarize = self.settings.budget, self.settings.prune, self.settings.summarize
        if budget is None:
            return None
        taken = extra + ((yield from self.calls.plan(others))["tokens_before"] if others else 0)
        if taken >= budget:
            message = f"the instructions and the input that is not stored have {taken} tokens; the budget is {budget}"
            raise OverBudgetError(message, "raise `budget`")
        return (yield from self.calls.fit(self.id, budget - taken, policy=policy, summarize=summarize))

    def answer(self, tool: str, arguments: Any, *, images: bool = True) -> Call[tuple[str, list[str]]]:
        reader = tools.SessionReader(self.calls, self.id, self.owner, self.settings.prune)
        return reader.answer("search" if tool == SEARCH_NAME else tool, arguments, images=images)
