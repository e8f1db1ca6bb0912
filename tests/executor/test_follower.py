"""The follower against a scripted admin, for the replies that a real one gives only in trouble."""

import asyncio

from aiohttp import web
from aiohttp.test_utils import RawTestServer

from jobroll_executor.credentials import AdminAccess
from jobroll_executor.discovery import follower
from jobroll_executor.discovery.replica import Replica

EMPTY = {"hash": "0" * 64, "apps": {}, "events": []}


def test_it_waits_as_long_as_asked_and_fetches_everything_after_a_410(monkeypatch):
    story, sleep = [], asyncio.sleep
    replies = [
        web.json_response(EMPTY | {"revision": 5}),
        web.json_response(EMPTY | {"revision": 6}, headers={"Retry-After": "7"}),
        web.json_response({}, status=503, headers={"Retry-After": "9"}),
        web.json_response({}, status=410),
        web.json_response(EMPTY | {"revision": 2}),
    ]

    async def note_pause(seconds):
        if seconds:
            story.append(f"wait {seconds}")
        await sleep(0)

    async def follow():
        over = asyncio.Event()

        async def answer(request):
            story.append(request.query.get("since", "everything"))
            if not replies:
                over.set()
                await asyncio.Future()
            return replies.pop(0)

        async with RawTestServer(answer) as admin:
            client = follower.Follower(Replica(), None, None)
            await client.start(AdminAccess((f"http://127.0.0.1:{admin.port}",), "token"))
            await asyncio.wait_for(over.wait(), 30)
            await client.close()

    monkeypatch.setattr(asyncio, "sleep", note_pause)
    asyncio.run(follow())
    assert story == ["everything", "5", "wait 7", "6", "wait 9", "6", "everything", "2"]
