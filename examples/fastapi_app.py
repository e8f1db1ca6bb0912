"""An executor that lives as long as a FastAPI application: `uvicorn fastapi_app:app`."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fastapi import FastAPI

from jobroll_executor import Executor

executor = Executor("newsletter")
signups: asyncio.Queue[str] = asyncio.Queue()


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[None]:
    # Async handlers run on the application's own loop, so they can share its pools and queues.
    async with executor:
        yield


app = FastAPI(lifespan=lifespan)


@app.post("/signups/{name}")
async def sign_up(name: str) -> None:
    await signups.put(name)


@executor.handler(every=60)
async def welcome() -> str:
    names = [await signups.get() for _ in range(signups.qsize())]
    return f"Welcomed {', '.join(names) or 'nobody'}"
