"""`secateur mcp` under the official MCP client."""

import asyncio
import json
from contextlib import nullcontext

import pytest
from mcp import Client, StdioServerParameters
from package_support import conversation, tool_round
from servers import Server
from support import BINARY, query, secateur

from secateur import Store

MESSAGES = [*conversation(30), {"role": "assistant", "content": "Größe: 数据库 done"}]


@pytest.fixture
def talk(store):
    """Runs a conversation with a server on a pruned store, and requires that the file stays as it was."""
    store.append_batch("s", MESSAGES)
    store.create_session("other", title="Another")
    assert store.prune("s", {"prune_tokens": 1})["edits"]
    for number in range(60):
        store.end_session(store.create_session(f"old{number}", source="tool"), "done")
    query(store.path, "UPDATE sessions SET started_at = 1, ended_at = 2 WHERE source = 'tool'")
    store.append_batch(store.create_session("cold"), [{"role": "user", "content": "glacier"}, *tool_round(0, "ice")])
    store.end_session("cold", "done")
    store.release()
    secateur(store.path, "sessions", "freeze", "cold")
    before = store.path.read_bytes()

    async def connect(conversation):
        async with Client(StdioServerParameters(command=str(BINARY), args=["--db", str(store.path), "mcp"])) as client:
            return await conversation(client)

    yield lambda conversation: asyncio.run(connect(conversation))
    assert store.path.read_bytes() == before


async def ask(client, tool, **arguments):
    result = await client.call_tool(tool, arguments)
    assert not result.is_error, result.content
    assert json.loads(result.content[0].text) == result.structured_content
    return result.structured_content


async def pages(client, tool, **arguments):
    found = [await ask(client, tool, **arguments)]
    while found[-1]["next_offset"] is not None:
        found.append(await ask(client, tool, **arguments, offset=found[-1]["next_offset"]))
    return found


def test_the_client_lists_and_calls_every_tool(talk):
    async def conversation(client):
        tools = (await client.list_tools()).tools
        assert all(tool.annotations.read_only_hint and tool.description for tool in tools)
        [hit] = (await ask(client, "search", query="output3"))["hits"]
        arguments = {
            "search": {"query": "数据库"},
            "list": {},
            "show": {"session_id": "s"},
            "recall": {"session_id": hit["session_id"], "handle": hit["handle"], "max_chars": 20_000},
            "stats": {},
        }
        assert {tool.name for tool in tools} == arguments.keys()
        return {name: await ask(client, name, **given) for name, given in arguments.items()}

    answers = talk(conversation)
    assert [hit["role"] for hit in answers["search"]["hits"]] == ["assistant"]
    assert [session["id"] for session in answers["list"]["sessions"]] == ["other", "s"]
    assert '-> terminal {"command": "make part0"}' in answers["show"]["content"]
    assert answers["recall"]["content"] == MESSAGES[8]["content"]
    assert (answers["stats"]["sessions"], answers["stats"]["live_rows"]) == (62, len(MESSAGES))


def test_every_answer_is_bounded_and_its_pages_join_up(talk):
    async def conversation(client):
        found = await pages(client, "search", query="build", roles=["Tool"], limit=7)
        assert [len(page["hits"]) for page in found] == [7, 7, 7, 7, 2]
        hits = [hit for page in found for hit in page["hits"]]
        assert len({hit["message_id"] for hit in hits}) == 30
        assert len(await pages(client, "list", limit=1)) == 2

        recalled = await pages(client, "recall", session_id="s", handle=hits[0]["handle"], max_chars=2000)
        assert len(recalled) > 4 and "".join(page["content"] for page in recalled) in [m["content"] for m in MESSAGES]

        shown = await pages(client, "show", session_id="s", max_chars=10**9)
        assert len(shown) > 1 and all(len(page["content"]) <= 50_000 for page in shown)
        assert "".join(page["content"] for page in shown).count("--- #") == len(MESSAGES)

        stats = await ask(client, "stats", quick=True)
        assert (len(stats["past_retention"]), stats["omitted"]) == (50, {"past_retention": 10})

        [last] = (await ask(client, "search", query="größe"))["hits"]
        around = await ask(client, "show", session_id="s", since=last["timestamp"])
        assert around["content"].startswith(f"--- #{last['message_id']} assistant") and around["next_offset"] is None

    talk(conversation)


def test_frozen_sessions_are_found_shown_and_recalled(talk, store):
    async def conversation(client):
        assert "frozen" in (await ask(client, "search", query="glacier"))["hint"]
        [hit] = (await ask(client, "search", query="ice", frozen=True))["hits"]
        assert (await ask(client, "search", query="ice", session_id="co"))["hits"] == [hit]
        assert (await ask(client, "recall", session_id="co", handle=hit["handle"]))["content"] == "ice"
        assert "glacier" in (await ask(client, "show", session_id="co"))["content"]
        return hit

    hit = talk(conversation)
    assert store.search("ice", frozen=True) == [hit] and store.recall("cold", hit["handle"]) == "ice"


def test_a_wrong_call_says_why_and_the_server_lives_on(talk):
    async def conversation(client):
        for tool, arguments, words in [
            ("show", {"session_id": "x" * 100_000}, "there is no session"),
            ("show", {"session": "s"}, "session_id"),
            ("recall", {"session_id": "s", "handle": "nonsense"}, "is not a handle"),
            ("recall", {"session_id": "s", "handle": "0" * 16}, "hold the original"),
            ("search", {"query": "x", "limit": -1}, "-1"),
        ]:
            result = await client.call_tool(tool, arguments)
            assert result.is_error and words in result.content[0].text and len(result.content[0].text) <= 1000
        assert (await ask(client, "search", query='" OR (*', offset=2**63))["hits"] == []

    talk(conversation)


@pytest.mark.parametrize("on_server", [False, True], ids=["file", "server"])
def test_a_server_for_one_owner_shows_nothing_of_another(tmp_path, on_server):
    async def conversation(address):
        env = {"SECATEUR_DB": address}
        async with Client(
            StdioServerParameters(command=str(BINARY), args=["mcp", "--owner", "bob"], env=env)
        ) as client:
            assert [entry["id"] for entry in (await ask(client, "list"))["sessions"]] == ["bob-1"]
            [hit] = (await ask(client, "search", query="output0"))["hits"]
            assert (await ask(client, "search", query="output0", user="ada"))["hits"] == []
            handle = {"handle": hit["handle"]}
            assert "output0" in (await ask(client, "recall", session_id="b", **handle))["content"]
            for tool, arguments in [("show", {}), ("recall", handle), ("search", {"query": "output0"})]:
                for session in ("ada-1", "a"):
                    refused = await client.call_tool(tool, arguments | {"session_id": session})
                    assert refused.is_error and "there is no session" in refused.content[0].text
            assert (await client.call_tool("stats", {})).is_error

    with Server(fsync="off") if on_server else nullcontext() as server:
        address = server.url() if server else str(tmp_path / "state.db")
        with Store(address) as store:
            for owner in ("ada", "bob"):
                store.append_batch(store.create_session(f"{owner}-1", owner=owner), tool_round(0))
        asyncio.run(conversation(address))
