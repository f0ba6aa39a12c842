"""`fit` and the model's tools, as a builder uses them."""

import asyncio
import json
import runpy

import anthropic
import openai
import pytest
from strict_provider import PROSE, serve
from support import ROOT, secateur

from secateur import InvalidInputError, NotFoundError, OverBudgetError, Store, Tools

EXAMPLES = {
    "anthropic_fit.py": lambda url: anthropic.Anthropic(base_url=url, api_key="none", max_retries=0),
    "openai_chat_fit.py": lambda url: openai.OpenAI(base_url=f"{url}/v1", api_key="none", max_retries=0),
    "openai_responses_fit.py": lambda url: openai.OpenAI(base_url=f"{url}/v1", api_key="none", max_retries=0),
}
# The examples' budget in bytes, and room for the tools and for JSON's escapes.
WINDOW_BYTES = 12_000 * 4 + 10_000
PIXEL = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AA=="}}


def builder():
    for part in range(0, 30, 2):
        yield [("build", {"part": part}), ("build", {"part": part + 1})]
    found = yield [("search", {"query": "compiling unit2"})]
    page = yield [("recall", {"handle": json.loads(found)["hits"][0]["handle"]})]
    yield json.loads(page)["content"].splitlines()[0]


@pytest.mark.parametrize("example", EXAMPLES)
def test_an_official_client_runs_far_past_the_window_and_reads_what_was_folded(example, store, capsys):
    with serve(builder(), WINDOW_BYTES) as provider:
        runpy.run_path(str(ROOT / "examples" / example))["main"](EXAMPLES[example](provider.url), store)
    assert capsys.readouterr().out == "compiling unit2\n"
    last = json.dumps(provider.requests[-3])
    assert "[CONTEXT SUMMARY]" in last and "compiling unit2\\n" not in last
    assert (PROSE in last) == ("responses" in example)
    history = json.dumps(store.full_history(store.list_sessions()[0]["id"]))
    assert all(history.count(f"compiling unit{part}\\n") >= 300 for part in range(30))
    assert secateur(store.path, "sessions", "check")["findings"] == []


@pytest.mark.parametrize("example", EXAMPLES)
@pytest.mark.parametrize(("fault", "words"), [("no fit", "too long"), ("a lost message", "call")])
def test_the_mock_refuses_what_a_provider_would(example, fault, words, store, monkeypatch):
    whole = store.messages
    if fault == "no fit":
        monkeypatch.setattr(store, "fit", lambda *_, **__: {"cache_breakpoint": None})
    else:
        monkeypatch.setattr(
            store, "messages", lambda id: [m for m in whole(id) if "unit3" not in json.dumps(m)] + whole(id)[:1]
        )
    refusals = (anthropic.BadRequestError, openai.BadRequestError)
    with serve(builder(), WINDOW_BYTES) as provider, pytest.raises(refusals, match=words):
        runpy.run_path(str(ROOT / "examples" / example))["main"](EXAMPLES[example](provider.url), store)


def talk(count):
    return [
        {"role": role, "content": f"{role}_{n} " + "word " * 200}
        for n in range(count)
        for role in ("user", "assistant")
    ]


def test_an_async_summarize_in_a_synchronous_call_is_named_as_the_cause(store, caplog):
    store.append_batch("s", talk(30))
    assert not store.fit("s", 6000, summarize=lambda _: asyncio.sleep(0, "They talked."))["summarized"]
    assert "cannot be awaited in a synchronous call" in caplog.text


def test_summarize_runs_with_nothing_locked_and_its_failure_costs_only_the_prose(store, caplog):
    late = {"role": "user", "content": "One more thing."}

    def summarize(prompt):
        with Store(store.path) as other:
            other.append("s", late)
        assert "user_0" in prompt and store.search("user_0")
        return "They talked."

    store.append_batch("s", talk(30))
    assert store.fit("s", 6000, summarize=summarize, system_prompt="Be bold.")["summarized"]
    assert store.messages("s")[-1] == late and store.system_prompt("s") == "Be bold."
    assert not store.fit("s", 6000, summarize=pytest.fail)["compacted"]
    for broken in (lambda _: 1 / 0, lambda _: None):
        store.append_batch("s", talk(30))
        report = store.fit("s", 6000, summarize=broken)
        assert report["compacted"] and not report["summarized"] and "They talked." in store.messages("s")[0]["content"]
    assert caplog.text.count("summarize failed") == 2
    assert store.full_history("s") == [*talk(30), late, *talk(30), *talk(30)]
    for _ in range(3):
        store.restore("s", compaction=True)
    assert store.messages("s") == store.full_history("s")
    with pytest.raises(NotFoundError):
        store.restore("s", compaction=True)


def test_a_budget_that_cannot_be_met_is_a_typed_error(store):
    store.append("s", {"role": "user", "content": "word " * 2000})
    with pytest.raises(OverBudgetError, match=r"the user's latest request \(2510 tokens\)"):
        store.fit("s", 1000, summarize=pytest.fail)
    for bad in (-1, 1.5, "many"):
        with pytest.raises(InvalidInputError):
            store.fit("s", bad)


@pytest.mark.parametrize(
    ("api", "image"),
    [
        ("anthropic", PIXEL),
        ("openai-chat", {"type": "image_url", "image_url": {"url": "data:image/png;base64,AA=="}}),
        ("openai-responses", {"type": "input_image", "image_url": "data:image/png;base64,AA==", "detail": "auto"}),
    ],
)
def test_a_folded_image_comes_back_as_an_image_and_a_call_can_be_read(api, image, store):
    call = {"type": "tool_use", "id": "c", "name": "screenshot", "input": {"of": "greenhouse"}}
    result = {"type": "tool_result", "tool_use_id": "c", "content": [{"type": "text", "text": "The door."}, PIXEL]}
    store.append_batch("s", [*talk(1), {"role": "assistant", "content": [call]}, {"role": "user", "content": [result]}])
    store.append_batch("s", talk(10))
    store.fit("s", 6000)
    tools = Tools(store, "s", api)
    assert "AA==" not in json.dumps(store.messages("s"))
    [hit] = json.loads(tools.call("search", {"query": "door"}))["hits"]
    text, recalled = tools.call("recall", hit)
    assert (json.loads(text["text"])["content"], recalled) == ("The door.", image)

    [hit] = json.loads(tools.call("search", '{"query": "greenhouse"}'))["hits"]
    assert json.loads(tools.call("recall", hit))["content"].splitlines()[1] == '-> screenshot {"of":"greenhouse"}'
    for name, arguments in [
        ("recall", "{"),
        ("recall", "[]"),
        ("recall", {"handle": "x"}),
        ("search", {}),
        ("other", {}),
    ]:
        assert list(json.loads(tools.call(name, arguments))) == ["error"]


def test_messages_that_share_one_timestamp_are_each_kept_and_found(store):
    given = [message | {"timestamp": 1e9} for message in [*talk(30), *talk(1)]]
    store.append_batch("s", given)
    store.fit("s", 3000)
    assert store.full_history("s") == given
    tools = Tools(store, "s", "anthropic")
    [hit] = json.loads(tools.call("search", {"query": "user_20"}))["hits"]
    assert json.loads(tools.call("recall", hit))["content"].splitlines()[1].startswith("user_20 ")
