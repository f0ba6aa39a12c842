"""A session for the OpenAI Agents SDK, in place of `SQLiteSession`. It needs the extra `secateur[agents]`."""

from ._session import SecateurSession
from ._tools import recall_tool, search_tool

__all__ = ["SecateurSession", "recall_tool", "search_tool"]
