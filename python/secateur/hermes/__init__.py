"""The Hermes Agent plugin: a context engine that prunes in place and offers `recall`.

`secateur plugin enable` installs it. Whatever is raised here, Hermes carries on with its own engine.
"""

import os
from typing import Any

from .._binary import find_binary
from .._errors import SecateurError
from . import _host, _running, _settings

__all__ = ["register"]


def register(ctx: Any) -> None:
    """The entry point of both of Hermes's loaders. It has a time limit, so it starts no child process."""
    if os.environ.get("HERMES_PLUGIN_HOST_PROCESS") == "1":
        raise SecateurError("a context engine cannot run in a plugin host", "unset plugins.isolation in config.yaml")
    config = _host.config()
    _settings.require_not_disabled(config)
    # The general loader runs once, at the start, and clones the engine for each agent. The loader of context
    # engines runs for each agent, and uses the engine as it is.
    if hasattr(ctx, "manifest"):
        ctx.register_context_engine(_prototype())
        _running.announce(_host.home(), _settings.summary(config))
    else:
        ctx.register_context_engine(_prototype().clone_for_agent())


def _prototype() -> Any:
    """An engine without settings, good only for `clone_for_agent`."""
    find_binary()
    from ._engine import SecateurEngine

    return SecateurEngine(_settings.Settings(), model="", quiet_mode=True)
