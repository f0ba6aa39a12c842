"""A real Hermes agent with the plugin, driven by a scripted model."""

import base64
import json
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from package_support import lossy_binary
from plugin_support import HANDLE, Home, install_package, original_of_first_stub, recalled_pages, results, stubs
from support import BINARY, TOOLS, Hermes, query, run, secateur

PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="
SHORT_TAIL = {"protect_last_n": 4, "protect_first_n": 1}
EAGER = SHORT_TAIL | {"proactive_prune_tokens": 5000}


@pytest.fixture(autouse=True)
def nothing_installed(monkeypatch):
    monkeypatch.delenv("SECATEUR_BIN", raising=False)
    monkeypatch.delenv("PYTHONPATH", raising=False)


def enabled(hermes, tmp_path, *flags, **settings):
    home = Home(hermes, tmp_path / "home", **settings)
    run([*hermes.offline, BINARY, "plugin", "enable", *flags], home=home.folder)
    return home


def joined(pages):
    return "".join(json.loads(page)["content"] for page in pages)


def assert_pruned_in_place(home, requests):
    """The store has one row for each message and one for each edit, and says what the model was last sent."""
    sent = requests[-1][1:]
    assert home.count("active = 1") == len(sent) + 1
    assert home.count() == len(sent) + 1 + len(stubs(sent))
    assert stubs(sent) and results(home.live()) == results(sent)
    assert home.warnings() == []


def test_a_hundred_rounds_cost_one_row_for_each_message_and_edit(hermes_22, tmp_path):
    ours = enabled(hermes_22, tmp_path, "--prune-tokens", 12000)
    assert ours.plugin("status")["active"]
    theirs = Home(hermes_22, tmp_path / "plain", proactive_prune_tokens=12000)
    with ThreadPoolExecutor() as pool:
        plain = pool.submit(theirs.chat, ["rounds", 0, 100])
        requests = ours.chat(["rounds", 0, 100])
        assert len(plain.result()) == len(requests) == 101
    print(f"rows for 202 messages: {ours.count()} with the plugin, {theirs.count()} without")

    assert_pruned_in_place(ours, requests)
    assert len(stubs(requests[-1])) > 80
    assert theirs.count("active = 1") == 202 and theirs.count() > 5 * ours.count()
    hermes_22.assert_sound(ours.db)
    shown = "result = [m['id'] for m in db.get_messages(id, include_compacted=True)]"
    assert hermes_22.on_store(ours.db, shown, id=ours.session()) == [
        id for (id,) in query(ours.db, "SELECT id FROM messages WHERE active = 1 ORDER BY id")
    ]


@pytest.mark.parametrize("in_place", [True, False])
def test_the_model_recalls_a_body_in_pages_before_and_after_a_compaction(hermes_22, tmp_path, in_place):
    settings = EAGER | {"proactive_prune_min_result_chars": 3000, "threshold_tokens": 40_000, "in_place": in_place}
    home = enabled(hermes_22, tmp_path, **settings)
    # What the model writes is never pruned, so this is what fills the window.
    filler = [["call", "terminal", {"command": f"true {n} " + "filler " * 2500}] for n in range(6)]
    requests = home.chat(["rounds", 0, 6], ["recall"], *filler, ["recall"], ["rounds", 6, 14])

    pages, original = recalled_pages(requests), original_of_first_stub(requests)
    before, after = pages[: len(pages) // 2], pages[len(pages) // 2 :]
    assert len(before) >= 4 and all(len(page) <= 3000 for page in pages)
    assert joined(before) == joined(after) == original
    last_recall = next(messages for messages in reversed(requests) if messages[-1]["content"] == after[0])
    assert "[CONTEXT COMPACTION" in json.dumps(last_recall)
    assert not any("round000" in stub for stub in stubs(last_recall))
    assert query(home.db, "SELECT count(*) > 1 FROM sessions") == [(not in_place,)]
    assert any("round007" in stub for stub in stubs(requests[-1]))
    assert results(home.live()) == results(requests[-1]) and home.warnings() == []


def test_pruning_goes_on_after_a_resume_and_after_lost_replies(tmp_path, monkeypatch):
    home = enabled(Hermes("0.22"), tmp_path, **EAGER)
    first = home.chat(["rounds", 0, 6])
    assert_pruned_in_place(home, first)
    assert "round005" not in str(stubs(first[-1]))

    program, losses_left = lossy_binary(tmp_path, "rewrite_pruned_rows")
    monkeypatch.setenv("SECATEUR_BIN", program)
    second = home.chat(["rounds", 6, 14], resume=True)
    assert losses_left() == 0
    assert_pruned_in_place(home, second)
    assert all(f"round{number:03}" in str(stubs(second[-1])) for number in range(9))


def test_results_with_images_are_pruned_in_place_and_recalled(hermes_22, tmp_path):
    home = enabled(hermes_22, tmp_path, model={"supports_vision": True}, **EAGER)
    (tmp_path / "pixel.png").write_bytes(base64.b64decode(PIXEL))
    look = ["call", "vision_analyze", {"image_url": str(tmp_path / "pixel.png"), "question": "Which colour?"}]
    requests = home.chat(look, ["rounds", 0, 6], ["recall"], ["rounds", 6, 10])

    assert "data:image/png" in json.dumps(results(requests[1]))
    assert "data:image/png" not in json.dumps(requests[-1])
    [(stored,)] = query(home.db, "SELECT content FROM messages WHERE tool_name = 'vision_analyze' AND active = 0")
    assert joined(recalled_pages(requests)) == stored
    assert len(stubs(requests[-1])) > 6
    assert_pruned_in_place(home, requests)


def test_the_cost_policy_prunes_with_no_trigger_set(hermes_22, tmp_path):
    flags = ["--policy", "cost", "--cache-read-price", 1, "--cache-write-price", 1]
    home = enabled(hermes_22, tmp_path, *flags, protect_last_n=4, protect_first_n=1)
    requests = home.chat(["rounds", 0, 5])
    # With no cache to protect, a result goes as soon as it has left the tail.
    assert [len(stubs(messages)) for messages in requests] == [0, 0, 0, 1, 2, 3]
    assert_pruned_in_place(home, requests)


@pytest.mark.parametrize("users_choice", [True, False])
def test_a_child_that_cannot_work_is_reported_once_and_hermes_copies_only_if_told_to(
    hermes_22, tmp_path, monkeypatch, users_choice
):
    home = enabled(hermes_22, tmp_path, "--prune-tokens", 5000, **EAGER if users_choice else SHORT_TAIL)
    monkeypatch.setenv("SECATEUR_BIN", "/bin/false")
    requests = home.chat(["rounds", 0, 6])
    [warning] = home.warnings()
    assert ("Hermes's own prune takes over" if users_choice else "nothing is pruned") in warning
    assert "status 1" in warning and not HANDLE.search(json.dumps(requests[-1][1:]))
    assert (len(results(requests[-1])[0]) < 400) == (home.count("active = 0") > 0) == users_choice


def test_the_plugin_outlives_the_program_that_installed_it(hermes_22, tmp_path):
    home = Home(hermes_22, tmp_path / "home", **SHORT_TAIL)
    program = shutil.copy(BINARY, tmp_path / "moved")
    run([program, "plugin", "enable", "--prune-tokens", 5000], home=home.folder)
    program.unlink()
    assert_pruned_in_place(home, home.chat(["rounds", 0, 5]))


def test_the_wheel_serves_a_home_of_the_first_release(hermes_22, tmp_path, monkeypatch):
    install_package(tmp_path / "site", monkeypatch)
    plugins = {"enabled": ["secateur"], "entries": {"secateur": {"settings": {"turned_prune_on": True}}}}
    home = Home(hermes_22, tmp_path / "home", plugins=plugins, **EAGER)
    run([BINARY, "config", "set", "context.engine", "secateur"], home=home.folder)
    assert home.plugin("status")["active"]
    assert_pruned_in_place(home, home.chat(["rounds", 0, 5]))


def test_in_a_plugin_host_the_plugin_says_why_and_hermes_carries_on(hermes_22, tmp_path):
    home = Home(hermes_22, tmp_path / "home", plugins={"isolation": "host"})
    [problem] = home.plugin("enable", "--force")["problems"]
    assert "plugins.isolation" in problem
    assert len(home.chat(["rounds", 0, 1])) == 2
    assert sum("cannot run in a plugin host" in line for line in home.warnings()) == 1


def test_the_engine_avoids_each_trap(hermes_22, tmp_path, monkeypatch):
    home = enabled(hermes_22, tmp_path, "--prune-tokens", 5000, **SHORT_TAIL)
    monkeypatch.setenv("PYTHONPATH", str(TOOLS.parent))
    run([*hermes_22.offline, hermes_22.bin / "python", TOOLS / "engine_traps.py"], home=home.folder)


def test_status_names_a_hermes_that_is_too_old_and_a_missing_package(hermes_22, tmp_path, monkeypatch):
    [problem] = Home(Hermes("0.19"), tmp_path / "old").plugin("enable", "--force")["problems"]
    assert "this release of Hermes has no" in problem

    monkeypatch.setenv("PATH", str(hermes_22.bin), prepend=":")
    (tmp_path / "config.yaml").write_text("plugins: {enabled: [secateur]}\ncontext: {engine: secateur}\n")
    said = run([*hermes_22.offline, BINARY, "plugin", "status"], home=tmp_path).stdout
    assert f"{hermes_22.bin / 'python'} cannot load it (the package is not installed there)" in said


def test_a_gateway_runs_the_plugin_after_enable_alone(hermes_22, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(TOOLS.parent))
    run([*hermes_22.offline, sys.executable, TOOLS / "gateway_story.py", hermes_22.bin.parent, tmp_path / "home"])
    hermes_22.assert_sound(tmp_path / "home" / "state.db")


def test_the_agent_searches_and_reads_frozen_sessions_but_not_another_users(hermes_22, tmp_path):
    home = enabled(hermes_22, tmp_path)
    said = [{"role": "user", "content": f"the {word} are in the shed"} for word in ("tulips", "spades")]
    chats = [
        {"id": user, "source": "cli", "ended_at": 2e9, "user_id": user, "messages": said} for user in ("ann", "bob")
    ]
    (tmp_path / "old.json").write_text(json.dumps(chats))
    secateur(home.db, "sessions", "import", tmp_path / "old.json")
    secateur(home.db, "sessions", "freeze", "--all")
    calls = [["call", "frozen_sessions", given] for given in ({"query": "tulips"}, {"session_id": "bob"})]

    found, read = map(json.loads, results(home.chat(*calls)[-1]))
    assert {hit["session_id"] for hit in found["hits"]} == {"ann", "bob"} and "spades" in read["content"]
    query(home.db, "UPDATE sessions SET user_id = 'ann'")
    found, read = map(json.loads, results(home.chat(*calls, resume=True)[-1])[-2:])
    assert [hit["session_id"] for hit in found["hits"]] == ["ann"] and "no such" in read["error"]
