"""The Hermes internals that the plugin uses, listed in one place so that they can be checked before use."""

import importlib
import inspect
from functools import reduce
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from .._errors import SecateurError

_ENGINE_ATTRIBUTES = ["prune_tool_results_only", "bind_session_state", "_proactive_prune_rearm_tokens", "_session_id"]
_IN_EVERY_RELEASE = {
    "home": "hermes_constants:get_hermes_home",
    "config": "hermes_cli.config:load_config_readonly",
    "settings": "agent.agent_init:_parse_compression_config",
    "reserve": "agent.agent_init:_compressor_max_tokens",
    "flushed": "agent.session_persistence:_durable_content",
}
# Hermes 0.22 has no storage interface, so the plugin uses these private functions.
FOR_SESSION_DB = {
    "snapshot": "agent.transcript_repair:transcript_row_snapshot",
    "read_one": "hermes_state:SessionDB._read_one",
    "decode": "hermes_state:SessionDB._decode_content",
}
_FOR_PERSISTENCE = {
    "location": "persistence_assembly:store_location",
    "held_message": "persistence.conversation.messages:HeldMessage",
    "new_message": "persistence.conversation.messages:NewMessage.from_live",
    "row_change": "persistence.conversation.messages:PrunedRowChange",
}
# Maps each argument of the engine to its attribute in Hermes's parsed compression settings.
_SETTINGS = {
    "threshold_percent": "threshold",
    "threshold_tokens_cap": "threshold_tokens",
    "model_thresholds": "model_thresholds",
    "summary_target_ratio": "target_ratio",
    "abort_on_summary_failure": "abort_on_summary_failure",
    "protect_first_n": "protect_first",
    "protect_last_n": "protect_last",
    "min_tail_user_messages": "min_tail_users",
    "tail_mode": "tail_mode",
    "proactive_prune_tokens": "proactive_prune_tokens",
    "proactive_prune_min_result_chars": "proactive_prune_min_chars",
    "proactive_prune_min_reclaim_tokens": "proactive_prune_min_reclaim",
}


def _unsupported(name: str) -> SecateurError:
    return SecateurError(f"this release of Hermes has no {name}", "the plugin needs Hermes 0.22 or later")


def require_engine(engine: object) -> None:
    for name in _ENGINE_ATTRIBUTES:
        if not hasattr(engine, name):
            raise _unsupported(f"ContextCompressor.{name}")


def require_functions(compressor: Any) -> None:
    """Checks that Hermes has every function that the plugin uses.

    Do not call it on the general plugin loader's thread: another thread may be halfway through importing these modules.
    """
    has_persistence = "persistence" in inspect.signature(compressor.bind_session_state).parameters
    for role in _IN_EVERY_RELEASE | (_FOR_PERSISTENCE if has_persistence else FOR_SESSION_DB):
        borrow(role)


def borrow(role: str) -> Any:
    module, path = (_IN_EVERY_RELEASE | FOR_SESSION_DB | _FOR_PERSISTENCE)[role].split(":")
    try:
        return reduce(getattr, path.split("."), importlib.import_module(module))
    except (ImportError, AttributeError) as error:
        raise _unsupported(f"{module}.{path}") from error


def home() -> Path:
    return Path(borrow("home")())


def config() -> Any:
    return borrow("config")()


def engine_arguments(compressor: Any) -> dict[str, Any]:
    """The arguments that Hermes would pass to its own engine. A plugin's engine only gets the model and window."""
    agent = _agent_being_built()
    settings = borrow("settings")(agent, config())
    accepted = inspect.signature(compressor).parameters
    from_agent = {
        "model": "",
        "quiet_mode": agent.quiet_mode,
        "max_tokens": borrow("reserve")(agent),
        "minimum_context_length": agent._minimum_tool_context_length,
    }
    from_config = {name: getattr(settings, setting) for name, setting in _SETTINGS.items() if name in accepted}
    return {name: value for name, value in from_agent.items() if name in accepted} | from_config


def _agent_being_built() -> SimpleNamespace:
    """A copy of the agent's attributes that affect the compaction trigger, such as the tokens reserved for output.

    No hook or config key exposes them, so this looks for the agent in the call stack. If there is none, it uses
    defaults that reserve nothing.
    """
    frame = inspect.currentframe()
    while frame and not hasattr(frame.f_locals.get("agent"), "max_tokens"):
        frame = frame.f_back
    agent = frame.f_locals["agent"] if frame else None
    unknown = {"max_tokens": None, "_minimum_tool_context_length": None, "quiet_mode": True}
    defaults = dict.fromkeys(["model", "provider", "base_url", "api_mode"], "") | unknown
    needed = {name: getattr(agent, name, default) for name, default in defaults.items()}
    return SimpleNamespace(**getattr(agent, "__dict__", {}) | needed)
