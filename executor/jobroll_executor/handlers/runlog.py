"""The capped log of one run, and how much of it the admin has."""

import threading

from jobroll_executor.wire import LOG_HEAD, LOG_TAIL, LogChunk

# Even if every character needs escaping, a chunk passes a reverse proxy's usual limit of 1 MB.
CHUNK_LIMIT = 100_000


def storable(text: str) -> str:
    """Replace lone surrogates and NUL, which JSON or a database would refuse, one for one."""
    return text.encode(errors="replace").decode().replace("\0", "?")


class RunLog:
    """Written from any thread; read from the service's.

    A chunk of the head never changes once it is made, so repeats may arrive in any order.
    """

    def __init__(self, run_id: int, claim: int = 0) -> None:
        self._run_id = run_id
        self._claim = claim
        # Reentrant, because a finalizer or a signal handler may print in the middle of a write.
        self._lock = threading.RLock()
        self._written = 0
        self._fresh: list[str] = []
        self._fresh_from = 0
        self._head: list[LogChunk] = []
        self._tail = ""
        self._unsent: dict[int, LogChunk] = {}

    def write(self, text: str) -> None:
        with self._lock:
            self._fresh.append(text)
            self._written += len(text)
            if self._written - self._fresh_from >= CHUNK_LIMIT:
                self._seal()

    def unsent(self) -> list[LogChunk]:
        with self._lock:
            self._seal()
            return list(self._unsent.values())

    def mark_sent(self, chunks: list[LogChunk]) -> None:
        with self._lock:
            for chunk in chunks:
                if self._unsent.get(chunk.offset) is chunk:
                    del self._unsent[chunk.offset]

    def text(self) -> str:
        with self._lock:
            self._seal()
            return "".join(chunk.text for chunk in self._head) + self._marked_tail()

    def _seal(self) -> None:
        if not self._fresh:
            return
        fresh, self._fresh = self._fresh, []
        offset, self._fresh_from = self._fresh_from, self._written
        text = "".join(fresh)
        room = max(0, LOG_HEAD - offset)
        head = storable(text[:room])
        for start in range(0, len(head), CHUNK_LIMIT):
            chunk = self._chunk(offset + start, head[start : start + CHUNK_LIMIT])
            self._head.append(chunk)
            self._unsent[chunk.offset] = chunk
        if len(text) > room:
            self._tail = (self._tail + storable(text[room:][-LOG_TAIL:]))[-LOG_TAIL:]
            self._unsent[LOG_HEAD] = self._chunk(LOG_HEAD, self._marked_tail())

    def _chunk(self, offset: int, text: str) -> LogChunk:
        return LogChunk(self._run_id, offset, text, self._claim)

    def _marked_tail(self) -> str:
        cut = self._fresh_from - LOG_HEAD - LOG_TAIL
        return f"\n[... {cut:,} characters cut ...]\n{self._tail}" if cut > 0 else self._tail
