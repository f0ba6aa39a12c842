"""The Hermes Agent plugin: a context engine that prunes in place and offers `recall`.

`secateur plugin enable` installs it. If loading it raises an exception, Hermes falls back to its own engine.
"""

import os
from typing import Any

from .._binary import find_binary
from .._errors import SecateurError
from . import _host, _running, _settings

__all__ = ["register"]


def register(ctx: Any) -> None:
    """The entry point for both of Hermes's plugin loaders. Loading has a time limit, so it starts no child process."""
    if os.environ.get("HERMES_PLUGIN_HOST_PROCESS") == "1":
        raise SecateurError("a context engine cannot run in a plugin host", "unset plugins.isolation in config.yaml")
    config = _host.config()
    _settings.require_not_disabled(config)
    # Hermes's general plugin loader, whose `ctx` has a `manifest`, runs once at startup and clones the engine for each
    # agent. Its context engine loader runs for each agent, and uses the engine as it is.
    if hasattr(ctx, "manifest"):
        ctx.register_context_engine(_prototype())
        _running.announce(_host.home(), _settings.summary(config))
    else:
        ctx.register_context_engine(_prototype().clone_for_agent())


def _prototype() -> Any:
    """An unconfigured engine, only for calling `clone_for_agent` on."""
    find_binary()
    from ._engine import SecateurEngine

    return SecateurEngine(_settings.Settings(), model="", quiet_mode=True)
