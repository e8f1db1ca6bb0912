"""Making the allocators give freed memory back, so that one peak is not added to the next."""

import ctypes
import sys
import threading
import time

RELEASE_SECONDS = 2

# They take effect in the processes that the supervisor starts.
ALLOCATOR_SETTINGS = {
    # By default glibc keeps, for each of many threads, as much as that thread ever needed.
    "MALLOC_ARENA_MAX": "2",
    "MALLOC_MMAP_THRESHOLD_": str(128 * 1024),
    "MALLOC_TRIM_THRESHOLD_": str(4 * 1024 * 1024),
}
if sys.platform == "linux":
    # Granian's jemalloc would keep what a crowd of connections took until it is busy again.
    ALLOCATOR_SETTINGS["_RJEM_MALLOC_CONF"] = "background_thread:true,dirty_decay_ms:1000"

_malloc_trim = getattr(ctypes.CDLL(None), "malloc_trim", None)


def release_free_memory() -> None:
    """By itself, glibc gives back only the end of its heap."""
    if _malloc_trim:
        _malloc_trim(0)


def keep_releasing_memory() -> None:
    def repeat() -> None:
        while True:
            time.sleep(RELEASE_SECONDS)
            release_free_memory()

    threading.Thread(target=repeat, name="memory", daemon=True).start()
