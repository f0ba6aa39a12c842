"""Requests and replies as `secateur rpc` spells them."""

import json
import re
from collections.abc import Mapping
from decimal import Decimal
from typing import Any

from ._errors import InvalidInputError, LimitExceededError, from_reply

_ENCODER = json.JSONEncoder(allow_nan=False, separators=(",", ":"))
# `int` refuses text of more than 4,300 digits, and a store may hold such a number.
_DECODER = json.JSONDecoder(parse_int=lambda digits: int(Decimal(digits)))
_SURROGATE = re.compile("[\ud800-\udfff]")
_DEEPEST_NAMED = 20


def scrub(value: Any) -> Any:
    """Replaces a string's surrogates with U+FFFD, as Hermes does. Strings inside lists and dicts are left alone."""
    return _SURROGATE.sub("\ufffd", value) if isinstance(value, str) and not value.isascii() else value


def scrubbed(message: Mapping[str, Any]) -> Mapping[str, Any]:
    # Pass anything but a mapping through, for the server to reject.
    return {key: scrub(value) for key, value in message.items()} if isinstance(message, Mapping) else message


def encode_params(params: Mapping[str, object]) -> str:
    """Standard JSON, without the params that are None. It is ASCII, so lone surrogates survive as escapes."""
    given = {name: scrub(value) for name, value in params.items() if value is not None}
    try:
        return _ENCODER.encode(given)
    except RecursionError:
        raise LimitExceededError("the value is nested too deeply", "store the deep value as a string") from None
    except (TypeError, ValueError) as error:
        message = f"{_place_of_fault(given)} is not JSON: {error}"
        raise InvalidInputError(message, "use dicts, lists, text, finite numbers") from None


def _place_of_fault(value: Any) -> str:
    """Such as `messages[2]['content']`."""
    path: list[object] = []
    while isinstance(value, dict | list | tuple) and len(path) < _DEEPEST_NAMED:
        members = value.items() if isinstance(value, dict) else enumerate(value)
        faulty = next(((key, member) for key, member in members if not _is_json(member)), None)
        if faulty is None:
            break
        path.append(faulty[0])
        value = faulty[1]
    return str(path[0]) + "".join(f"[{key!r}]" for key in path[1:])


def _is_json(value: object) -> bool:
    try:
        _ENCODER.encode(value)
    except (TypeError, ValueError, RecursionError):
        return False
    return True


def request_line(id: int, method: str, params: str) -> bytes:
    return f'{{"jsonrpc":"2.0","id":{id},"method":"{method}","params":{params}}}\n'.encode()


def parse_reply(line: bytes | bytearray) -> Any:
    return _DECODER.decode(line.decode())


def result_of(reply: Mapping[str, Any]) -> Any:
    if "error" in reply:
        raise from_reply(reply["error"])
    return reply["result"]
