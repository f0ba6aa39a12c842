"""A session for the OpenAI Agents SDK, in place of `SQLiteSession`. It needs the extra `secateur[agents]`."""

from ._session import SecateurSession

__all__ = ["SecateurSession"]
