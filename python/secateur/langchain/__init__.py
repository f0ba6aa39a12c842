"""Middleware for LangChain's `create_agent`, also within LangGraph. It needs the extra `secateur[langchain]`."""

from ._middleware import SecateurMiddleware

__all__ = ["SecateurMiddleware"]
