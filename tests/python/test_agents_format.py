"""The Agents items that release 308b400 stored, with what its session then gave back."""

import asyncio
import gzip
import json
import re
from pathlib import Path

from secateur.agents import SecateurSession

FIXTURES = Path(__file__).parent / "fixtures"


def test_agents_items_of_format_1_come_back_exactly(tmp_path):
    db = tmp_path / "state.db"
    db.write_bytes(gzip.decompress((FIXTURES / "agents-items-v1.db.gz").read_bytes()))
    recorded = json.loads((FIXTURES / "agents-items-v1.json").read_text())
    for session_id, items in recorded.items():
        session = SecateurSession(session_id, db)
        assert json.dumps(asyncio.run(session.get_items())) == json.dumps(items)
        asyncio.run(session.add_items(recorded["whole"]))
        assert asyncio.run(session.get_items()) == items + recorded["whole"]
    [(stub, original)] = [
        pair for pair in zip(recorded["pruned"], recorded["whole"], strict=True) if pair[0] != pair[1]
    ]
    assert session.store.recall("pruned", re.search("recall:[0-9a-f]+", stub["output"])[0]) == original["output"]
    session.close()
