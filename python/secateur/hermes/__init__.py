"""The Hermes Agent plugin: a context engine that prunes in place and offers `recall`.

`secateur plugin enable` switches it on. Whatever is raised here, Hermes logs before it carries on with its own engine.
"""

import os
from typing import Any

from .._binary import find_binary
from .._errors import SecateurError

__all__ = ["register"]


def register(ctx: Any) -> None:
    """Hermes's entry point. It has a time limit, so the child process starts only with the first prune."""
    if os.environ.get("HERMES_PLUGIN_HOST_PROCESS") == "1":
        raise SecateurError("a context engine cannot run in a plugin host", "unset plugins.isolation in config.yaml")
    ctx.register_context_engine(_prototype())


def _prototype() -> Any:
    """The engine that Hermes clones for each agent."""
    find_binary()
    from ._engine import SecateurEngine

    return SecateurEngine(model="", quiet_mode=True)
