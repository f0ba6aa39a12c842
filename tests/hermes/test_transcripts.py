"""The prune on 35 real agent runs."""

import functools
import json
import re
import runpy
from types import SimpleNamespace

import pytest
from support import BINARY, ROOT, TRANSCRIPTS, query, run, secateur

pytestmark = pytest.mark.recorded

FILES = sorted((TRANSCRIPTS / "chat").glob("*.jsonl.gz"))
prompt_cost = SimpleNamespace(**runpy.run_path(ROOT / "benchmarks" / "prompt_cost.py"))
read_run = functools.cache(prompt_cost.read_run)


@pytest.fixture(scope="module")
def replay(tmp_path_factory):
    assert len(FILES) == 35

    @functools.cache
    def replay(*flags):
        db = tmp_path_factory.mktemp("replay") / "state.db"
        return db, secateur(db, "context", "replay", *FILES, *flags)

    return replay


def live_bodies(db, session):
    return [
        body
        for (body,) in query(db, "SELECT content FROM messages WHERE session_id = ? AND active ORDER BY id", session)
    ]


@pytest.mark.parametrize(("trigger", "sent_under_hermes"), [(12000, 382e6), (48000, 412e6)])
def test_a_replay_adds_one_row_an_edit_saves_what_hermes_saves_and_loses_nothing(replay, trigger, sent_under_hermes):
    db, report = replay("--prune-tokens", trigger)
    assert query(db, "SELECT count(*) FROM messages") == [(10938 + report["edits"],)]
    assert report["tokens_sent"] <= 1.03 * sent_under_hermes

    stubs = 0
    for file, session in zip(FILES, report["sessions"], strict=True):
        for message, body in zip(read_run(file), live_bodies(db, session), strict=True):
            if body != message["content"]:
                stubs += 1
                handle = re.fullmatch(r"\[.{0,174} (recall:[0-9a-f]{16})", body)[1]
                recalled = run([BINARY, "--db", db, "context", "recall", session, handle], text=False).stdout
                assert recalled == message["content"].encode()
    assert stubs == report["edits"]


def test_with_no_prune_the_estimate_is_hermess(replay):
    assert replay("--prune-tokens", 0)[1]["cache_priced_tokens"] == pytest.approx(62.3e6, rel=0.05)


def test_the_cost_policy_beats_the_best_tuned_hermes_by_a_score_recomputed_from_the_requests(replay):
    db, report = replay("--policy", "cost")
    score = sum(replayed.cost(prompt_cost.CACHE) for replayed in prompt_cost.read_store(db, report["sessions"]))
    assert score <= 35.1e6
    assert report["cache_priced_tokens"] == pytest.approx(score, rel=0.001)


@pytest.mark.parametrize(
    ("name", "line", "words"),
    [
        ("hermes-gym-swe-2", 12, ["exit 1", "FAILED: ModuleNotFoundError: No module named 'erfa'"]),
        ("hermes-gym-terminal-4", 117, ["ssh -vvv", "exit 255", "FAILED: user@localhost: Permission denied"]),
        ("hermes-gym-terminal-4", 173, ["exit 128", "FAILED: fatal: unable to auto-detect email address"]),
        ("pi-before-compaction", 131, ["`npm run check` -> exit 1", "FAILED: × expected a semicolon"]),
        ("pi-before-compaction", 181, ["exit 2", "FAILED", "error TS2339: Property 'tokensAfter' does not exist"]),
        ("pi-before-compaction", 611, ["npx tsx", "exit 1", "FAILED: Error: Cannot find module"]),
        ("pi-large-session", 873, ["git ", "exit 1", "FAILED", "test-theme-colors.ts(23,35): error TS2345"]),
        ("codex-git-sync-ce4b384e68dd-0", 119, ["exit 1", "FAILED: internal/syncer/syncer.go:445:88: undefined: cfg"]),
        ("codex-git-sync-ce4b384e68dd-0", 232, ["integration_test.go", "FAILED", "Failed to find expected lines"]),
        ("codex-git-sync-5f82375c7a8a-0", 282, ["exit 1", "FAILED: --- FAIL: TestSSHConnPostRPCStreamBodyCanBeCalled"]),
        ("codex-git-sync-9736a82de6e6-0", 144, ["/lint/go", "exit 5", "FAILED", "terminated due to an error"]),
        ("claude-entire-cli-38ecf75f2f1d-0", 185, ["finalization_test.go", "FAILED: String to replace not found"]),
        ("claude-entire-cli-bccb77bb88fa-1", 399, ["not run", "the user said no", "Can we check if there"]),
    ],
)
def test_the_stub_of_a_real_failure_says_what_went_wrong(tmp_path, name, line, words):
    messages = read_run(TRANSCRIPTS / "chat" / f"{name}.jsonl.gz")[:line]
    call = next(message for message in reversed(messages) if message["role"] == "assistant")
    excerpt, db = tmp_path / "excerpt.jsonl", tmp_path / "state.db"
    excerpt.write_text("\n".join(map(json.dumps, [call, messages[-1], *[{"role": "assistant", "content": ""}] * 2])))
    [session] = secateur(db, "context", "replay", excerpt)["sessions"]
    floors = ["--prune-tokens", 1, "--min-result-chars", 200, "--min-reclaim-tokens", 0]
    secateur(db, "context", "prune", session, *floors, "--protect-first-n", 0, "--protect-last-n", 0)
    stub = live_bodies(db, session)[1]
    assert len(stub) < 200 and stub.startswith(f"[{messages[-1]['name']}] ")
    assert [word for word in words if word not in stub] == [], stub
