"""What the plugin borrows from Hermes's private parts, in one place, so that it can be checked before it is needed."""

import importlib
import inspect
from functools import reduce
from types import SimpleNamespace
from typing import Any

from .._errors import SecateurError
from .._types import CachePrices, Message, Policy

_ENGINE_ATTRIBUTES = [
    "prune_tool_results_only",
    "bind_session_state",
    "_effective_protect_first_n",
    "_proactive_prune_rearm_tokens",
    "_session_db",
    "_session_id",
]
_FUNCTIONS = {
    "config": "hermes_cli.config:load_config_readonly",
    "settings": "agent.agent_init:_parse_compression_config",
    "reserve": "agent.agent_init:_compressor_max_tokens",
    "flushed": "agent.session_persistence:_durable_content",
    "snapshot": "agent.transcript_repair:transcript_row_snapshot",
    "read_one": "hermes_state:SessionDB._read_one",
    "decode": "hermes_state:SessionDB._decode_content",
}


def _unsupported(name: str) -> SecateurError:
    return SecateurError(f"this release of Hermes has no {name}", "the plugin is tested with Hermes 0.22.2")


def require_engine(engine: object) -> None:
    for name in _ENGINE_ATTRIBUTES:
        if not hasattr(engine, name):
            raise _unsupported(f"ContextCompressor.{name}")


def require_functions() -> None:
    """Not for `register`: Hermes may be halfway through importing these modules on another thread."""
    for role in _FUNCTIONS:
        _borrow(role)


def _borrow(role: str) -> Any:
    module, path = _FUNCTIONS[role].split(":")
    try:
        return reduce(getattr, path.split("."), importlib.import_module(module))
    except (ImportError, AttributeError) as error:
        raise _unsupported(f"{module}.{path}") from error


def engine_arguments() -> dict[str, Any]:
    """What Hermes would give its own engine. It gives a plugin's nothing but the model and the window."""
    agent = _agent_being_built()
    settings = _borrow("settings")(agent, _borrow("config")())
    return {
        "model": "",
        "quiet_mode": agent.quiet_mode,
        "max_tokens": _borrow("reserve")(agent),
        "minimum_context_length": agent._minimum_tool_context_length,
        "threshold_percent": settings.threshold,
        "threshold_tokens_cap": settings.threshold_tokens,
        "model_thresholds": settings.model_thresholds,
        "summary_target_ratio": settings.target_ratio,
        "abort_on_summary_failure": settings.abort_on_summary_failure,
        "protect_first_n": settings.protect_first,
        "protect_last_n": settings.protect_last,
        "min_tail_user_messages": settings.min_tail_users,
        "tail_mode": settings.tail_mode,
        "proactive_prune_tokens": settings.proactive_prune_tokens,
        "proactive_prune_min_result_chars": settings.proactive_prune_min_chars,
        "proactive_prune_min_reclaim_tokens": settings.proactive_prune_min_reclaim,
    }


def _agent_being_built() -> SimpleNamespace:
    """A copy of what moves the compaction trigger, such as the output reserve.

    No hook and no config key tells of it, so it is read from the caller. With no agent there, nothing is reserved.
    """
    frame = inspect.currentframe()
    while frame and not hasattr(frame.f_locals.get("agent"), "max_tokens"):
        frame = frame.f_back
    agent = frame.f_locals["agent"] if frame else None
    unknown = {"max_tokens": None, "_minimum_tool_context_length": None, "quiet_mode": True}
    defaults = dict.fromkeys(["model", "provider", "base_url", "api_mode"], "") | unknown
    return SimpleNamespace(**{name: getattr(agent, name, default) for name, default in defaults.items()})


def own_settings() -> Policy:
    """The part of the policy that Hermes has no keys for, from `plugins.entries.secateur.settings`."""
    section: Any = _borrow("config")()
    for key in ("plugins", "entries", "secateur", "settings"):
        section = section.get(key) if isinstance(section, dict) else None
    settings = section if isinstance(section, dict) else {}
    prices = CachePrices()
    if (read := _price(settings, "cache_read_price")) is not None:
        prices["read"] = read
    if (write := _price(settings, "cache_write_price")) is not None:
        prices["write"] = write
    name = str(settings.get("policy") or "threshold").strip().lower()
    if name not in ("threshold", "cost"):
        raise _bad_setting("policy", name, "give threshold or cost")
    return Policy(strategy="cost" if name == "cost" else "threshold", prices=prices)


def _price(settings: dict[str, Any], key: str) -> float | None:
    value = settings.get(key)
    try:
        if value is None or 0 <= float(value) <= 1000:
            return None if value is None else float(value)
    except (TypeError, ValueError):
        pass
    raise _bad_setting(key, value, "give a number from 0 to 1000, such as 0.1")


def _bad_setting(key: str, value: object, hint: str) -> SecateurError:
    return SecateurError(f"plugins.entries.secateur.settings.{key} cannot be {value!r}", hint)


def flushed_form(content: Any) -> Any:
    """A body as Hermes first stores it: one string, with a marker for each image."""
    return _borrow("flushed")(content)


def snapshot_if_holding(db: Any, session_id: str, message: Message) -> str | None:
    """Hermes's digest of the message's live row, provided that the row holds the message's body."""
    keys = [("_row_id", "id"), ("message_uid", "message_uid"), ("tool_call_id", "tool_call_id")]
    column, value = next(((column, message[key]) for key, column in keys if message.get(key)), ("id", None))
    lookup = f"SELECT * FROM messages WHERE session_id = ? AND active = 1 AND {column} = ? ORDER BY id DESC LIMIT 1"
    row = db._read_one(lookup, (session_id, value))
    holds = row is not None and db._decode_content(row["content"]) == message["content"]
    return str(_borrow("snapshot")(row)) if holds else None
