"""`stats`, `list`, `archive`, `delete` and `prune` count and choose what Hermes does."""

import json
import random
import re
import time

import pytest
from support import BINARY, Hermes, copy_store, query, run, secateur

DAY = 86_400
SESSION_ID = re.compile(r"\b(?:s\d{3}|20261001_\d{6}_[0-9a-f]{6})\b")
FILTERS = [
    "--older-than 30",
    "--older-than 2w --newer-than 100d",
    "--newer-than 480h",
    "--before 60d --after 150d",
    "--source cron",
    "--title REPORT",
    "--end-reason compression",
    "--cwd /src/shop/",
    "--min-messages 2 --max-messages 3",
    "--model SONNET",
    "--provider openrouter --user u1",
    "--chat-id=-100 --chat-type group",
    "--branch fix",
    "--min-tokens 500 --max-tokens 1500",
    "--min-cost 0.5 --max-cost 1.5",
    "--min-tool-calls 1 --max-tool-calls 2",
]
# Starting Hermes takes a second, so one process runs many commands through its own entry point.
RUN_COMMANDS = """
import contextlib, io, json, sys
from hermes_cli.main import main
printed = []
for arguments in json.loads(sys.argv[1]):
    sys.argv = ["hermes", "sessions", *arguments]
    with contextlib.redirect_stdout(io.StringIO()) as out, contextlib.suppress(SystemExit):
        main()
    printed.append(out.getvalue())
print(json.dumps(printed))
"""


@pytest.fixture(params=["0.19", "0.22-wal"])
def hermes(request):
    return Hermes(request.param)


def invent_sessions(count):
    """Chains, branches, resets and delegates of all ages, with a spread of every value that a filter reads."""
    rng, now, sessions = random.Random(5), time.time(), []
    for number in range(count):
        parent = rng.choice(sessions[-6:]) if sessions and rng.random() < 0.55 else None
        started = parent["active"] + rng.uniform(60, 9 * DAY) if parent else now - rng.uniform(40, 200) * DAY
        started = min(started, now - DAY + number)
        active = min(started + rng.choice([60, 30 * DAY]), now - DAY + number)
        mark = rng.choice([None, None, None, "_branched_from", "_delegate_from", "_reset_from"])
        inherited = parent["row"]["model_config"] if parent else None
        reason = rng.choice([None, "user_exit", "user_exit", "compression", "compression", "branched", "idle"])
        row = {
            "source": rng.choice(["cli", "cli", "telegram", "cron", "tool"]),
            "parent_session_id": parent and parent["id"],
            "model_config": json.dumps({mark: parent["id"]}) if parent and mark else inherited,
            "started_at": started,
            "ended_at": reason and active,
            "end_reason": reason,
            "title": rng.choice([None, f"Weekly report {number}", f"Chat {number}"]),
            "model": rng.choice(["claude-Sonnet", "gpt-5", None]),
            "cwd": rng.choice([None, "/src/shop", "/src/shop/api", "/src/shopping"]),
            "git_branch": rng.choice([None, "main", "hotFix/1"]),
            "billing_provider": rng.choice([None, "OpenRouter", "nous"]),
            "user_id": rng.choice(["u1", "u2"]),
            "chat_id": rng.choice(["-100", "7"]),
            "chat_type": rng.choice(["dm", "group"]),
            "session_key": rng.choice([None, "key"]),
            "input_tokens": rng.randrange(1000),
            "output_tokens": rng.randrange(1000),
            "actual_cost_usd": rng.choice([None, 0.1, 1.0]),
            "estimated_cost_usd": rng.choice([None, 0.7, 2.0]),
            "tool_call_count": rng.randrange(4),
            "archived": int(rng.random() < 0.1),
            "pinned": int(rng.random() < 0.08),
            "hidden": int(rng.random() < 0.05),
        }
        # A subagent works for its parent's user. Unlike Hermes, we would keep another user's when the parent goes.
        if "_delegate_from" in (row["model_config"] or ""):
            row["user_id"] = parent["row"]["user_id"]
        sessions.append({"id": f"s{number:03}", "active": active, "messages": rng.randint(1, 4), "row": row})
    return sessions


@pytest.fixture
def db(grow, hermes):
    db = grow(hermes)
    code = """
        columns = {column[1] for column in db._conn.execute("PRAGMA table_info(sessions)")}
        for session in sessions:
            row = {name: value for name, value in session["row"].items() if name in columns}
            config = json.loads(row["model_config"] or "null")
            db.create_session(session["id"], row["source"], model_config=config)
            for step in range(session["messages"]):
                db.append_message(session["id"], "user", f"words {step}", timestamp=session["active"] - step)
            row |= {"last_activity_at": None} if "last_activity_at" in columns else {}
            assignments = ", ".join(f"{name} = ?" for name in row)
            db._conn.execute(f"UPDATE sessions SET {assignments} WHERE id = ?", [*row.values(), session["id"]])
            db._conn.commit()
    """
    hermes.on_store(db, code, sessions=invent_sessions(90))
    return db


def ask(hermes, db, commands):
    program = [*hermes.offline, hermes.bin / "python", "-c", RUN_COMMANDS, json.dumps(commands)]
    return json.loads(run(program, home=db.parent).stdout.splitlines()[-1])


def test_stats_list_and_every_filter_agree_with_hermes(hermes, db):
    lists = [["list", *flags.split()] for flags in ["", "--limit 200", "--source tool", "--source cli --limit 7"]]
    lists.append(["list", "--limit", "200", "--workspace", "SHOP"])
    prunes = ["", *FILTERS, "--include-archived --older-than 9"]
    prunes += ["--include-pinned --older-than 9"] * (hermes.release != "0.19")
    choices = [["prune", *flags.split(), "--dry-run"] for flags in prunes]
    choices += [["archive", *flags.split(), "--dry-run"] for flags in FILTERS[:6]]
    counts, *printed = ask(hermes, db, [["stats"], *lists, *choices])

    assert run([BINARY, "--db", db, "sessions", "stats", "--quick"]).stdout.startswith(counts)
    assert counts.startswith("Total sessions") and "Database size" in counts
    for command, theirs in zip(lists + choices, printed, strict=True):
        ours = [session["id"] for session in secateur(db, "sessions", *command)]
        arrange = list if command[0] == "list" else sorted
        assert arrange(ours) == arrange(SESSION_ID.findall(theirs)), command
        assert ours, command


def test_archive_delete_and_prune_leave_the_store_as_hermes_does(hermes, db, tmp_path):
    theirs = copy_store(db, tmp_path)
    delegating = "SELECT parent_session_id FROM sessions WHERE model_config LIKE '%delegate%' ORDER BY id DESC LIMIT 1"
    commands = [
        ["archive", "--model", "gpt", "--older-than", "20"],
        ["delete", query(db, delegating)[0][0]],
        ["delete", "20261001_000001_000001"],
        ["prune", "--older-than", "50"],
    ]
    ask(hermes, theirs, [[*command, "--yes"] for command in commands])
    for command in commands:
        assert secateur(db, "sessions", *command)
    hermes.assert_same_history(theirs, db)


def test_stats_names_the_sessions_that_retention_then_deletes(hermes, db):
    doomed = secateur(db, "sessions", "stats", "--quick")["past_retention"]
    before = query(db, "SELECT id FROM sessions")
    hermes.on_store(db, "db.prune_sessions(older_than_days=90)")
    assert doomed and {(session,) for session in doomed} == set(before) - set(query(db, "SELECT id FROM sessions"))


def test_show_gives_the_messages_that_hermes_displays(grow, hermes_22):
    db = grow(hermes_22)
    sessions = [session for (session,) in query(db, "SELECT id FROM sessions")]
    code = "result = [[m['id'] for m in db.get_messages(s, include_compacted=True)] for s in sessions]"
    ours = [[message["message_id"] for message in secateur(db, "sessions", "show", session)] for session in sessions]
    assert ours == hermes_22.on_store(db, code, sessions=sessions)
