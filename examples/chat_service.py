"""A chat service that runs as any number of workers, on one PostgreSQL or one file.

    pip install fastapi uvicorn openai
    export SECATEUR_DB=postgresql://... OPENAI_API_KEY=... MODEL=...
    uvicorn --app-dir examples --workers 4 chat_service:app

It trusts the header `X-User`, so put it behind your own login.
"""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Annotated, Any, cast

from fastapi import Body, Depends, FastAPI, Header, Request
from fastapi.responses import JSONResponse
from openai import AsyncOpenAI

from secateur import AsyncStore, ConflictError, Hit, Message, NotFoundError, SecateurError, SessionEntry

BUDGET = 48_000
STATUS = {"not_found": 404, "conflict": 409, "already_exists": 409, "invalid_input": 422, "over_budget": 413}

store = AsyncStore(os.environ["SECATEUR_DB"])
model = AsyncOpenAI()


@asynccontextmanager
async def lifespan(_: FastAPI) -> AsyncIterator[None]:
    async with store:
        yield


app = FastAPI(lifespan=lifespan)
User = Annotated[str, Header(alias="X-User", min_length=1)]


@app.exception_handler(SecateurError)
async def refuse(_: Request, error: SecateurError) -> JSONResponse:
    return JSONResponse({"error": error.kind}, STATUS.get(error.kind, 503))


async def own_chat(chat_id: str, user: User) -> str:
    if (await store.session_info(chat_id))["owner"] != user:
        raise NotFoundError(f"there is no session {chat_id!r}")
    return chat_id


Chat = Annotated[str, Depends(own_chat)]


@app.post("/chats")
async def create_chat(user: User) -> str:
    return await store.create_session(owner=user, title="New chat")


@app.get("/chats", response_model=None)
async def list_chats(user: User) -> list[SessionEntry]:
    return await store.list_sessions(owner=user)


@app.get("/chats/{chat_id}")
async def read_chat(chat: Chat) -> list[Message]:
    return await store.full_history(chat, row_ids=True)


@app.post("/chats/{chat_id}/turns")
async def take_turn(
    chat: Chat, text: Annotated[str, Body()], after: Annotated[int, Body()], idempotency_key: Annotated[str, Header()]
) -> Message:
    """`after` is the id of the last message that the client has seen, or 0. A retry may reach any worker."""
    # The key also marks both messages, since a fit can give them other ids.
    turn = {"turn": idempotency_key}
    question = {"role": "user", "content": text} | turn
    await store.append(chat, question, key=idempotency_key, after=after)
    if await store.messages(chat, last=1) != [question]:
        return await stored_answer(chat, idempotency_key)
    await store.fit(chat, BUDGET)
    *earlier, last = await store.messages(chat, row_ids=True)
    if last.get("turn") != idempotency_key or last["role"] != "user":
        raise ConflictError("another attempt has answered meanwhile")
    prompt = [{"role": message["role"], "content": message["content"]} for message in [*earlier, last]]
    reply = await model.chat.completions.create(model=os.environ["MODEL"], messages=cast(Any, prompt))
    answer = {"role": "assistant", "content": reply.choices[0].message.content} | turn
    return answer | {"_row_id": await store.append(chat, answer, after=last["_row_id"])}


async def stored_answer(chat: str, turn: str) -> Message:
    for message in await store.full_history(chat, row_ids=True):
        if message.get("turn") == turn and message["role"] == "assistant":
            return message
    raise ConflictError("the chat has gone on without an answer to this turn")


@app.post("/chats/{chat_id}/forks")
async def fork_chat(chat: Chat, at: int | None = None) -> str:
    return await store.fork(chat, at)


@app.get("/search", response_model=None)
async def search(user: User, q: str) -> list[Hit]:
    return await store.search(q, owner=user)


@app.delete("/me")
async def forget_me(user: User) -> list[str]:
    return await store.delete_owner(user)
