"""Stores on PostgreSQL as each version of our tables has them."""

import gzip
import re
from pathlib import Path

from package_support import conversation
from support import secateur

from secateur import Store

FIXTURES = Path(__file__).parent / "fixtures"


def test_a_dump_of_version_1_is_restored_whole_and_goes_on(server, tmp_path):
    """It has a session that was appended to with a key, pruned, fitted and forked."""
    (tmp_path / "dump.sql").write_bytes(gzip.decompress((FIXTURES / "tables-v1.sql.gz").read_bytes()))
    server.tool("psql", "-Xq", "-v", "ON_ERROR_STOP=1", "-d", server.url(), "-f", tmp_path / "dump.sql")
    url, said = server.url(schema="version_1"), conversation(30)
    with Store(url, create=False) as store:
        assert {entry["id"] for entry in store.list_sessions(owner="ada")} == {"chat", "fork"}
        assert (store.session_info("chat")["title"], store.system_prompt("chat")) == ("Roses", "Be brief.")
        assert len(store.append_batch("chat", said, key="first")) == len(said)
        for session in ("chat", "fork"):
            first, summary, *tail = store.messages(session)
            assert [first, *tail] == [said[0], *said[-2:]] and store.full_history(session) == said
            recalled = [store.recall(session, handle) for handle in re.findall(r"recall:\w{16}", summary["content"])]
            assert any("output28 of the build" in text for text in recalled)
            [hit] = store.search("output7", session_id=session, indexed_only=True)
            assert store.recall(session, hit["handle"]) == said[16]["content"]
        store.append("chat", {"role": "user", "content": "go on"})
        assert store.messages("chat")[-1]["content"] == "go on"
    assert secateur(url, "sessions", "check")["findings"] == []
