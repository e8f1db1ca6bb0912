"""How a script job is started: with its params, shard index and shard total as three arguments."""

import sys
from pathlib import Path

from jobroll_executor.wire import Assignment

INTERPRETERS = {
    "GLUE_SHELL": (["bash"], "job.sh"),
    "GLUE_PYTHON": ([sys.executable, "-u"], "job.py"),
}


def write_script(assignment: Assignment, folder: Path) -> list[str]:
    """Save the script in a private folder, and return the command that runs it."""
    assert assignment.script
    interpreter, name = INTERPRETERS[assignment.script.language]
    # Browsers submit CRLF and Windows editors add a BOM; bash takes either for part of a command.
    source = assignment.script.source.removeprefix("\ufeff").replace("\r\n", "\n")
    path = folder / name
    path.write_text(source, encoding="utf-8")
    shard = str(assignment.shard_index), str(assignment.shard_total)
    return [*interpreter, str(path), assignment.params, *shard]
