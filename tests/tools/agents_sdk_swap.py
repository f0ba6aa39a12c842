"""A pytest plugin that runs the OpenAI Agents SDK's own tests with our session in place of `SQLiteSession`.

Unpack the SDK's source release outside this repository, install its test dependencies, and run there:

    PYTHONPATH=REPO/python:REPO/tests/tools pytest -p agents_sdk_swap tests/memory
"""

import agents
import agents.memory
import agents.memory.sqlite_session

from secateur.agents import SecateurSession

for module in (agents, agents.memory, agents.memory.sqlite_session):
    module.SQLiteSession = SecateurSession
