"""What the Python package must know without asking the binary agrees with the Rust source."""

import ast
import re

import pytest
from support import ROOT

LIBRARY = ROOT / "crates" / "secateur" / "src"
CLI = ROOT / "crates" / "secateur-cli" / "src"
PACKAGE = ROOT / "python" / "secateur"


def rust_constant(file, name):
    return re.search(rf"const {name}: [^=]+= (.*);", file.read_text())[1]


def python_constant(file, name):
    return re.search(rf"(?ms)^{name} = (\(.*?\)|[^\n]*)$", (PACKAGE / file).read_text())[1]


@pytest.mark.parametrize(
    ("rust", "python"),
    [
        ((CLI / "commands/rpc/mod.rs", "MAX_REQUEST_BYTES"), ("_async_child.py", "_MAX_REQUEST_BYTES")),
        ((LIBRARY / "hermes/session.rs", "REARM_KEY"), ("hermes/_engine.py", "_REARM_KEY")),
        ((LIBRARY / "disk/suffix.rs", "COLD"), ("hermes/_engine.py", "_COLD_SUFFIX")),
        ((LIBRARY / "message/summary_marks.rs", "PLAIN_START"), ("_adapters/chat.py", "_SUMMARY_START")),
        ((LIBRARY / "message/handle.rs", "CUT_OPENING"), ("_adapters/chat.py", "_CUT_START")),
    ],
    ids=lambda place: place[1],
)
def test_a_constant_is_the_same_in_both(rust, python):
    assert rust_constant(*rust) == python_constant(*python)


def test_the_adapters_know_the_shape_of_a_stub():
    length, prefix, digits = (
        ast.literal_eval(rust_constant(LIBRARY / "message/handle.rs", name))
        for name in ("STUB_CHARS", "PREFIX", "DIGITS")
    )
    assert f".{{,{length}}}({prefix}[0-9a-f]{{{digits}}})" in python_constant("_adapters/chat.py", "_STUB_END")


def test_the_plugin_knows_every_kind_of_image():
    is_image = re.search(r"fn is_image.*\n.*Some\((.*)\)\)", (LIBRARY / "message/content.rs").read_text())[1]
    known = ast.literal_eval(python_constant("hermes/_messages.py", "_IMAGE_TYPES"))
    assert set(known) == set(re.findall(r'"(\w+)"', is_image))


def test_the_plugin_sends_every_key_that_the_estimate_reads():
    estimate = (LIBRARY / "message/tokens.rs").read_text().split("#[cfg(test)]")[0]
    read = set(re.findall(r'(?:text_at|items)\("(\w+)"\)', estimate))
    assert "api_content" in read
    assert read <= set(ast.literal_eval(python_constant("hermes/_messages.py", "_MEASURED_KEYS")))
