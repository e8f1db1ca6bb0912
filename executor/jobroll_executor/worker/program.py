"""Which program created an executor, and whether that program is being run by its tests."""

import os
import re
import sys
import threading
import traceback
import zlib
from dataclasses import dataclass
from pathlib import Path

CONNECT_VARIABLE = "JOBROLL_CONNECT_IN_TESTS"
NOT_STARTED = (
    "The executor does not start in a test run, where it would change a real admin's jobs and "
    f"take its runs. If the admin is one for tests, set {CONNECT_VARIABLE}=1."
)
TEST_FILE = r"tests?|test_\w*|\w*_test|conftest"
TEST_FOLDERS = {"test", "tests"}
TEST_RUNNER = r"_pytest\..*|unittest\.(main|loader|suite|case)"


@dataclass(frozen=True)
class Creator:
    """The module that created an executor."""

    module: str
    path: Path

    @staticmethod
    def of_caller() -> "Creator":
        frames = (frame.f_globals for frame, _ in traceback.walk_stack(sys._getframe()))
        caller = next(
            each for each in frames if not each.get("__name__", "").startswith("jobroll_executor.")
        )
        path = Path(caller.get("__file__", "")).absolute()
        # A script is called __main__, but it is the same program as when it is imported.
        return Creator(getattr(caller.get("__spec__"), "name", path.stem) or "__main__", path)

    @property
    def program(self) -> str:
        """The default name of its program. The module's alone, such as `main`, is too common."""
        import socket  # Slow to import, and only a start needs it.

        place = zlib.crc32(os.fsencode(f"{socket.gethostname()}:{self.path}"))
        return f"{self.module}@{place:08x}"

    @property
    def is_under_test(self) -> bool:
        """True for an application's executor in a test run, where it must not reach an admin.

        An executor that the tests themselves create is meant to connect.
        """
        allowed = os.environ.get(CONNECT_VARIABLE, "").strip().lower() in ("1", "true", "yes")
        return not allowed and _in_test_run() and not self._is_test_code()

    def _is_test_code(self) -> bool:
        # Folders above the project, as in /home/test/shop, say nothing about the file.
        inside = self.path.is_relative_to(Path.cwd())
        folders = self.path.relative_to(Path.cwd()).parts if inside else ()
        in_test_folder = TEST_FOLDERS.intersection([*folders, *self.module.split(".")])
        return bool(in_test_folder or re.fullmatch(TEST_FILE, self.path.stem))


def _in_test_run() -> bool:
    # Django sets its apps up, which may start an executor, before it loads the test runner.
    if sys.argv[1:2] == ["test"] and "django.core.management" in sys.modules:
        return True
    # The runner is looked for on the stack, since production code may merely have imported it.
    top = sys._current_frames().get(threading.main_thread().ident or 0)
    running = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(top))
    if any(re.fullmatch(TEST_RUNNER, name) for name in running):
        return True
    # `python test_orders.py` imports the application before it calls `unittest.main()`.
    return "unittest" in sys.modules and bool(re.fullmatch(TEST_FILE, Path(sys.argv[0]).stem))
