"""The capped log of one run, and how much of it the admin has."""

import threading
from collections.abc import Callable

from jobroll_executor.wire import LOG_HEAD, LOG_TAIL, LogChunk

Write = Callable[[str], object]

# Even if every character needs escaping, a chunk passes a reverse proxy's usual limit of 1 MB.
CHUNK_LIMIT = 100_000


def storable(text: str) -> str:
    """Replace lone surrogates and NUL, which JSON or a database would refuse, one for one."""
    return text.encode(errors="replace").decode().replace("\0", "?")


class RunLog:
    """Written from any thread, and read from the service's.

    A chunk of the head never changes once it is made, so repeats may arrive in any order. Past the
    head, new text is sent as additions to the tail. The whole tail replaces them only when they
    have grown as long as it is, so that the admin's writes stay in proportion to the new text.
    """

    def __init__(self, run_id: int, claim: int = 0) -> None:
        self._run_id = run_id
        self._claim = claim
        # Reentrant, because a finalizer or a signal handler may print in the middle of a write.
        self._lock = threading.RLock()
        self._written = 0
        self._buffer: list[str] = []
        self._buffer_offset = 0
        self._head: list[LogChunk] = []
        self._tail = ""
        self._added_to_tail = 0
        self._tail_end = LOG_HEAD
        self._unsent: dict[int, LogChunk] = {}

    def write(self, text: str) -> None:
        with self._lock:
            self._buffer.append(text)
            self._written += len(text)
            if self._written - self._buffer_offset >= CHUNK_LIMIT:
                self._flush()

    def unsent(self, live: bool = False) -> list[LogChunk]:
        """The chunks that give the admin exactly the capped log.

        With `live`, they may add to its tail in place of replacing it, which is far less text.
        """
        with self._lock:
            self._flush()
            if self._added_to_tail and not live:
                self._replace_tail()
            return list(self._unsent.values())

    def mark_sent(self, chunks: list[LogChunk]) -> None:
        with self._lock:
            for chunk in chunks:
                if self._unsent.get(chunk.offset) is chunk:
                    del self._unsent[chunk.offset]

    def text(self) -> str:
        with self._lock:
            self._flush()
            return "".join(chunk.text for chunk in self._head) + self._marked_tail()

    def _flush(self) -> None:
        if not self._buffer:
            return
        parts, self._buffer = self._buffer, []
        offset, self._buffer_offset = self._buffer_offset, self._written
        text = "".join(parts)
        room = max(0, LOG_HEAD - offset)
        head = storable(text[:room])
        for start in range(0, len(head), CHUNK_LIMIT):
            self._head.append(self._queue(offset + start, head[start : start + CHUNK_LIMIT]))
        if len(text) > room:
            addition = storable(text[room:][-LOG_TAIL:])
            self._tail = (self._tail + addition)[-LOG_TAIL:]
            self._added_to_tail += len(addition)
            if offset <= LOG_HEAD or self._added_to_tail >= LOG_TAIL:
                self._replace_tail()
            else:
                self._queue(self._tail_end, addition)
                self._tail_end += len(addition)

    def _replace_tail(self) -> None:
        self._unsent = {at: chunk for at, chunk in self._unsent.items() if at < LOG_HEAD}
        self._added_to_tail = 0
        self._tail_end = LOG_HEAD + len(self._queue(LOG_HEAD, self._marked_tail()).text)

    def _queue(self, offset: int, text: str) -> LogChunk:
        chunk = self._unsent[offset] = LogChunk(self._run_id, offset, text, self._claim)
        return chunk

    def _marked_tail(self) -> str:
        cut = self._buffer_offset - LOG_HEAD - LOG_TAIL
        return f"\n[... {cut:,} characters cut ...]\n{self._tail}" if cut > 0 else self._tail
