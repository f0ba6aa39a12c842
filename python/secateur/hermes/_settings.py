"""The plugin's own settings, from `plugins.entries.secateur.settings` in Hermes's config."""

from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from .._errors import SecateurError
from .._types import CachePrices, Policy

_SECTION = "plugins.entries.secateur.settings"


@dataclass(frozen=True)
class Settings:
    # The part of the policy that Hermes has no keys for.
    policy: Policy = field(default_factory=Policy)
    # None means use Hermes's `proactive_prune_tokens`.
    prune_tokens: int | None = None
    # True if an old `plugin enable`, and not the user, turned Hermes's own prune on. We then do not fall back to it.
    turned_prune_on: bool = False


def read(config: Any) -> Settings:
    prices = CachePrices()
    if (read_price := _price(config, "cache_read_price")) is not None:
        prices["read"] = read_price
    if (write_price := _price(config, "cache_write_price")) is not None:
        prices["write"] = write_price
    name = str(_own(config, "policy") or "threshold").strip().lower()
    if name not in ("threshold", "cost"):
        raise _bad_setting("policy", name, "give threshold or cost")
    policy = Policy(strategy="cost" if name == "cost" else "threshold", prices=prices)
    return Settings(policy, _prune_tokens(config), _own(config, "turned_prune_on") is True)


def summary(config: Any) -> dict[str, object]:
    """The settings that need a restart to change, by dotted key."""
    own = ("prune_tokens", "policy", "cache_read_price", "cache_write_price")
    return {key: _lookup(config, key) for key in ("context.engine", *(f"{_SECTION}.{name}" for name in own))}


def require_not_disabled(config: Any) -> None:
    """Fails if `plugins.disabled` lists this plugin, since Hermes's context engine loader does not check that."""
    disabled = _lookup(config, "plugins.disabled")
    if isinstance(disabled, list) and "secateur" in disabled:
        raise SecateurError("plugins.disabled lists secateur", "run `secateur plugin enable`")


def _lookup(config: Any, dotted_key: str) -> Any:
    for name in dotted_key.split("."):
        config = config.get(name) if isinstance(config, dict) else None
    return config


def _own(config: Any, key: str) -> Any:
    return _lookup(config, f"{_SECTION}.{key}")


def _prune_tokens(config: Any) -> int | None:
    value = _own(config, "prune_tokens")
    if value is None:
        return None
    with suppress(ValueError):
        tokens = int(value) if isinstance(value, float) and value.is_integer() else int(str(value))
        if 0 <= tokens < 2**63:
            return tokens
    raise _bad_setting("prune_tokens", value, "give a whole number, such as 48000")


def _price(config: Any, key: str) -> float | None:
    value = _own(config, key)
    if value is None:
        return None
    with suppress(TypeError, ValueError):
        if 0 <= float(value) <= 1000:
            return float(value)
    raise _bad_setting(key, value, "give a number from 0 to 1000, such as 0.1")


def _bad_setting(key: str, value: object, hint: str) -> SecateurError:
    return SecateurError(f"{_SECTION}.{key} cannot be {value!r}", hint)
