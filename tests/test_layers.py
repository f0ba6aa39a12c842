"""The rules of docs/architecture.md about which module may use which."""

import graphlib
import re
from collections import defaultdict

import pytest
from support import ROOT

LIBRARY = ROOT / "crates" / "secateur" / "src"
# The released methods of these three take and return one another, so they count as one module.
FACE = {"read_only_store": "store", "session": "store"}
CLI = ROOT / "crates" / "secateur-cli" / "src"
ENGINES = {("engine", "sqlite"), ("engine", "postgres")}
SQL = re.compile(
    r"\b(SELECT|INSERT INTO|DELETE FROM|UPDATE \w+ SET|PRAGMA|CREATE TABLE)\b|\b(rusqlite|tokio_postgres)\b"
)


def modules(root):
    """The code of each module, without comments and unit tests."""
    found = {}
    for file in root.rglob("*.rs"):
        path = tuple(part for part in file.relative_to(root).with_suffix("").parts if part != "mod")
        if path[-1] != "tests" and path not in [("lib",), ("main",)]:
            found[path] = re.sub(r"(?m)^\s*//.*", "", file.read_text().split("#[cfg(test)]\nmod tests {")[0])
    return found


def paths_in(module, code):
    """The paths into its own crate that a module names."""
    for start, middle, group in re.findall(r"\b(crate::|(?:super::)+)([\w:]*)(\{[^;]*\})?", code):
        base = () if start == "crate::" else module[: -start.count("super")]
        for end in re.findall(r"[\w:]+", group) or [""]:
            yield base + tuple((middle + end).split("::"))


def as_layer(module):
    return (FACE.get(module[0], module[0]), *module[1:])


def uses(root):
    """Each pair of a module and another that it uses. A name at the crate's root counts as where it comes from."""
    known = modules(root)
    entry = next(file for file in (root / "lib.rs", root / "main.rs") if file.exists()).read_text()
    exported = {
        name: tuple(source.split("::"))
        for source, names in re.findall(r"(?m)^pub use ([\w:]+)::(\{.*\}|\w+);", entry)
        for name in re.findall(r"\w+", names)
    }
    for module, code in known.items():
        for path in paths_in(module, code):
            used = path if path[:1] in known else exported[path[0]]
            while used not in known:
                used = used[:-1]
            yield as_layer(module), as_layer(used)


def circles(pairs):
    """The circles among modules with the same parent. A module stands for all the modules inside it."""
    graphs = defaultdict(lambda: defaultdict(set))
    for user, used in pairs:
        depth = next((at for at, (one, other) in enumerate(zip(user, used, strict=False)) if one != other), None)
        if depth is not None:
            graphs[user[:depth]][user[depth]].add(used[depth])
    for parent, graph in graphs.items():
        try:
            graphlib.TopologicalSorter(graph).prepare()
        except graphlib.CycleError as error:
            yield "::".join(parent), " uses ".join(reversed(error.args[1]))


def test_a_circle_is_found_one_level_down():
    pairs = [(("a", "x", "deep"), ("a", "y")), (("a", "y"), ("a", "x")), (("b",), ("a", "x"))]
    assert list(circles(pairs)) == [("a", "x uses y uses x")]


@pytest.mark.parametrize("root", [LIBRARY, CLI], ids=["library", "cli"])
def test_modules_depend_one_way(root):
    assert list(circles(uses(root))) == []


def test_a_module_uses_only_those_above_it_in_the_manual():
    table = (
        (ROOT / "docs" / "architecture.md").read_text().split("| `crates/secateur/src/` | Job |")[1].split("\n\n")[0]
    )
    rows = [re.findall(r"`([\w/]+?)/?`", line.split("|")[1]) for line in table.splitlines()[2:]]
    ranks = {tuple(name.split("/")): rank for rank, names in enumerate(rows) for name in names}

    def rank(module):
        return ranks[module[:2] if module[:2] in ENGINES else module[:1]]

    assert [(user, used) for user, used in uses(LIBRARY) if rank(used) > rank(user)] == []


def test_only_the_engines_have_sql_or_a_driver():
    with_sql = {module[:2] for root in (LIBRARY, CLI) for module, code in modules(root).items() if SQL.search(code)}
    assert with_sql == ENGINES


def test_the_rules_know_no_particular_engine():
    users = {user for user, used in uses(LIBRARY) if used[:2] in ENGINES and user[:2] != used[:2]}
    assert {user for user in users if user[0] in ("ops", "hermes", "prune", "fit", "message", "engine")} == set()
    assert ("store",) in users


def test_the_library_names_no_flag_or_command():
    naming = re.compile(r"[ `\"]--[a-z]{2,}|`secateur |the command")
    assert [module for module, code in modules(LIBRARY).items() if naming.search(code)] == []
