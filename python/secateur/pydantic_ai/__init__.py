"""A capability for Pydantic AI's agents. It needs the extra `secateur[pydantic-ai]`."""

from ._capability import SecateurCapability

__all__ = ["SecateurCapability"]
