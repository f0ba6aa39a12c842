"""The engine inside real agents, with no model. Run it with Hermes's Python, in a home that has the plugin enabled."""

import json
import os
import tempfile
import unittest
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

from agent.context_compressor import ContextCompressor
from hermes_cli.config import load_config_readonly
from hermes_state import SessionDB
from package_support import conversation, lossy_binary, tool_round
from run_agent import AIAgent

HOME = Path(os.environ["HERMES_HOME"])
IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "iVBORw0KGgo" * 100}}


def build_agent(db, **options):
    route = {"model": "scripted", "provider": "custom", "api_key": "none", "base_url": "http://127.0.0.1:8000/v1"}
    bare = {"quiet_mode": True, "skip_memory": True, "skip_context_files": True, "enabled_toolsets": ["context_engine"]}
    return AIAgent(session_db=db, session_id=uuid.uuid4().hex, **route | bare | options)


class Talk:
    """An agent, and the messages that it holds and has flushed."""

    def __init__(self, db, messages):
        self.db, self.agent, self.messages = db, build_agent(db), messages
        self.engine, self.id = self.agent.context_compressor, self.agent.session_id
        self.flush()

    def flush(self):
        self.agent._flush_messages_to_session_db(self.messages)

    def add(self, first, end):
        self.messages += [message for number in range(first, end) for message in tool_round(number)]
        self.flush()

    def prune(self):
        self.messages, count = self.engine.prune_tool_results_only(self.messages, 30_000)
        self.flush()
        return count

    def bodies(self, active=1):
        rows = self.db.get_messages(self.id, include_inactive=True)
        return [row["content"] for row in rows if row["active"] == active]

    def recall(self, stub):
        return json.loads(self.engine.handle_tool_call("recall", {"handle": stub[-23:]}))


class Traps(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.db = SessionDB(db_path=self.folder / "state.db")
        self.addCleanup(self.db.close)

    def assert_in_step(self, talk, twins):
        self.assertEqual(talk.bodies(), [message["content"] for message in talk.messages])
        self.assertEqual(len(talk.bodies(active=0)), twins)

    def test_the_engine_is_set_up_as_hermes_would_set_up_its_own(self):
        compression = {
            "threshold": 0.8,
            "target_ratio": 0.3,
            "protect_first_n": 5,
            "protect_last_n": "7",
            "tail_mode": "legacy",
            "min_tail_user_messages": 2,
            "abort_on_summary_failure": True,
            "threshold_tokens": 190_000,
            "model_thresholds": {"other": 0.9},
            "proactive_prune_tokens": "9000",
            "proactive_prune_min_result_chars": 700,
            "proactive_prune_min_reclaim_tokens": 11,
            "micro_compact": True,
        }
        path, config = HOME / "config.yaml", dict(load_config_readonly())
        self.addCleanup(path.write_text, path.read_text())
        for options in [{}, {"max_tokens": 32_000}, {"base_url": "http://127.0.0.1:8000/v1", "model": "other"}]:
            engines = []
            for name in ["compressor", "secateur"]:
                path.write_text(json.dumps(config | {"compression": compression, "context": {"engine": name}}))
                engines.append(build_agent(None, **options).context_compressor)
                self.assertEqual(engines[-1].name, name)
            theirs, ours = engines
            budgets = ["threshold_tokens", "tail_token_budget", "max_summary_tokens"]
            # These serve only to find the window, of which a plugin's engine is told.
            unused = {"_config_context_length", "custom_providers", "_configured_threshold_percent", "_session_id"}
            for name in [*budgets, *vars(theirs).keys() - unused]:
                self.assertEqual(getattr(ours, name), getattr(theirs, name), name)

    def test_every_key_stays_and_the_mark_is_set_in_memory_and_in_the_store(self):
        talk = Talk(self.db, conversation(6))
        talk.messages[2]["someone_elses_key"] = 1
        before = [dict(message) for message in talk.messages]
        held = talk.messages
        self.assertEqual(talk.prune(), 4)
        self.assertEqual(held, before)
        self.assertEqual([list(message) for message in talk.messages], [list(message) for message in before])
        self.assert_in_step(talk, twins=4)
        mark = self.db.get_session_model_config_value(talk.id, "_proactive_prune_rearm_tokens", 0)
        self.assertTrue(mark > 5000 and mark == talk.engine._proactive_prune_rearm_tokens)
        talk.add(6, 7)
        declined, count = talk.engine.prune_tool_results_only(talk.messages, 30_000)
        self.assertTrue(declined is talk.messages and count == 0)

    def test_a_later_edit_by_hermes_reaches_the_row(self):
        talk = Talk(self.db, conversation(6))
        talk.prune()
        talk.messages[2]["content"] = "edited by Hermes"
        del talk.messages[2]["_db_persisted"]
        talk.flush()
        self.assertEqual(talk.bodies()[2], "edited by Hermes")
        self.assert_in_step(talk, twins=4)

    def test_a_message_that_was_not_flushed_is_left_alone(self):
        talk = Talk(self.db, conversation(2))
        unwritten = [message for number in range(2, 6) for message in tool_round(number)]
        pruned, count = talk.engine.prune_tool_results_only(talk.messages + unwritten, 30_000)
        self.assertEqual((count, pruned[5:], len(talk.bodies())), (2, unwritten, 5))

    def test_its_own_turn_lease_does_not_stop_the_prune_but_another_does(self):
        talk = Talk(self.db, conversation(6))
        namespace = os.stat("/proc/self/ns/pid").st_ino
        for pid, edits in [(os.getppid(), 0), (os.getpid(), 4)]:
            lease = (talk.id, f"pid={pid}:pidns={namespace}:turn=1")
            take = "INSERT OR REPLACE INTO session_turn_leases VALUES (?, ?, 0, 4e9)"
            self.db._execute_write(lambda connection, take=take, lease=lease: connection.execute(take, lease))
            self.assertEqual(talk.prune(), edits)
            self.assert_in_step(talk, twins=edits)

    def test_a_row_that_another_writer_changed_is_kept_and_does_not_jam_the_prune(self):
        talk = Talk(self.db, conversation(6))
        edit = "UPDATE messages SET content = 'theirs' WHERE id = ?"
        self.db._execute_write(lambda connection: connection.execute(edit, [talk.messages[4]["_row_id"]]))
        self.assertEqual((talk.prune(), talk.bodies(active=0)), (0, []))
        self.assertEqual(talk.prune(), 3)
        self.assertEqual((talk.bodies()[4], len(talk.bodies(active=0))), ("theirs", 3))

    def test_a_commit_that_loses_its_reply_twice_is_found_done_by_the_next_prune(self):
        program, losses_left = lossy_binary(self.folder, "rewrite_pruned_rows", times=2)
        with mock.patch.dict(os.environ, SECATEUR_BIN=program):
            talk = Talk(self.db, conversation(6))
            self.assertEqual((talk.prune(), losses_left()), (0, 0))
            talk.add(6, 8)
            self.assertEqual(talk.prune(), 6)
        self.assert_in_step(talk, twins=6)

    def test_a_message_that_names_no_row_is_spared_unless_the_user_turned_on_hermess_prune(self):
        for hermes_trigger, edits, twins in [(0, [0, 3], 3), (5000, [4, 0], 13)]:
            talk = Talk(self.db, conversation(6))
            talk.engine.proactive_prune_tokens = hermes_trigger
            talk.messages[2]["_absorbed_row_ids"] = [talk.messages[4]["_row_id"]]
            self.assertEqual([talk.prune(), talk.prune()], edits)
            self.assert_in_step(talk, twins)

    def test_the_tui_neither_turns_our_prune_off_nor_hermess_on(self):
        from tui_gateway.session_compression import _apply_live_compression_config

        talk = Talk(self.db, conversation(6))
        _apply_live_compression_config(talk.agent, {"compression": {"protect_last_n": 4}})
        self.assertEqual((talk.engine.proactive_prune_tokens, talk.prune()), (0, 4))
        self.assert_in_step(talk, twins=4)

    def test_hermess_own_way_to_disable_a_plugin_works(self):
        path, config = HOME / "config.yaml", dict(load_config_readonly())
        self.addCleanup(path.write_text, path.read_text())
        path.write_text(json.dumps(config | {"plugins": {"disabled": ["secateur"]}}))
        with mock.patch("hermes_cli.plugins.get_plugin_context_engine", return_value=None):
            self.assertEqual(build_agent(None).context_compressor.name, "compressor")

    def test_images_are_pruned_in_whichever_form_their_rows_hold_them(self):
        parts = [{"type": "text", "text": "the page"}, IMAGE]
        envelope = {"_multimodal": True, "content": parts, "text_summary": "a page, summed up"}
        for rewritten in [False, True]:
            talk = Talk(self.db, [*conversation(1), *tool_round(1, parts), *tool_round(2, envelope)])
            talk.add(3, 7)
            if rewritten:
                self.db.archive_and_compact(talk.id, talk.messages)
            stored, archived = talk.bodies(), len(talk.bodies(active=0))
            self.assertEqual(stored[4], parts if rewritten else "the page\n[screenshot]")
            self.assertEqual(talk.prune(), 5)
            self.assert_in_step(talk, twins=archived + 5)
            for stub, body in [
                (talk.messages[4]["content"][1]["text"], stored[4]),
                (talk.messages[6]["content"], stored[6]),
            ]:
                self.assertEqual(talk.recall(stub)["content"], json.dumps(body) if rewritten else body)

    def test_surrogates_and_nuls_do_not_make_a_row_stale(self):
        body = "bad \ud800 \ud83d\ude00 \0 byte " * 900
        talk = Talk(self.db, [*conversation(0), *tool_round(0, body)])
        talk.add(1, 6)
        stored = talk.bodies()[2]
        self.assertEqual(talk.prune(), 4)
        self.assertTrue(stored.startswith(talk.recall(talk.messages[2]["content"])["content"]))

    def test_an_engine_with_no_store_offers_no_handle_and_recall_says_why(self):
        engine = build_agent(None).context_compressor
        self.assertIsInstance(engine, ContextCompressor)
        self.assertEqual(engine.prune_tool_results_only(conversation(6), 30_000)[1], 0)
        engine.proactive_prune_tokens = 5000
        pruned, count = engine.prune_tool_results_only(conversation(6), 30_000)
        self.assertTrue(count == 4 and "recall:" not in json.dumps(pruned))
        self.assertIn("no session store", engine.handle_tool_call("recall", {"handle": "0" * 16}))

    def test_recall_answers_bad_arguments_with_an_error(self):
        talk = Talk(self.db, conversation(1))
        for arguments in [
            {},
            None,
            {"handle": 7},
            {"handle": "x"},
            {"handle": "0" * 16},
            {"handle": "0", "offset": -1},
        ]:
            self.assertEqual(list(json.loads(talk.engine.handle_tool_call("recall", arguments))), ["error"])

    def test_agents_on_threads_prune_their_own_rows_through_one_child(self):
        talks = [Talk(self.db, conversation(rounds)) for rounds in (5, 6, 7)]
        store = talks[0].engine._storage.store
        with ThreadPoolExecutor() as pool:
            self.assertEqual(list(pool.map(Talk.prune, talks)), [3, 4, 5])
        for twins, talk in enumerate(talks, start=3):
            self.assert_in_step(talk, twins)
        self.assertTrue(all(talk.engine._storage.store is store for talk in talks))

    def test_a_release_that_lacks_a_private_part_is_named_and_left_to_its_own_engine(self):
        from agent import transcript_repair

        with mock.patch.object(transcript_repair, "transcript_row_snapshot"), self.assertLogs(level="WARNING") as log:
            del transcript_repair.transcript_row_snapshot
            self.assertEqual(build_agent(None).context_compressor.name, "compressor")
            transcript_repair.transcript_row_snapshot = None
        self.assertIn("has no agent.transcript_repair.transcript_row_snapshot", str(log.output))


unittest.main()
