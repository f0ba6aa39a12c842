"""A pytest plugin that runs the OpenAI Agents SDK's own tests with our session in place of `SQLiteSession`.

Unpack the SDK's source release outside this repository, install its test dependencies, and run there:

    export PYTHONPATH=REPO/python:REPO/tests/tools
    pytest -p agents_sdk_swap tests/memory tests/extensions/memory/test_encrypt_session.py
"""

import agents
import agents.memory
import agents.memory.sqlite_session

# The SDK's own modules keep the real class, as they do in an application.
from agents.extensions.memory import AdvancedSQLiteSession, EncryptedSession  # noqa: F401

from secateur.agents import SecateurSession


class SQLiteSession(SecateurSession):
    """One test expects this name in an error."""


for module in (agents, agents.memory, agents.memory.sqlite_session):
    module.SQLiteSession = SQLiteSession
