"""The names of a crontab's jobs. None depends on where a line stands or on when it runs."""

import hashlib
import os
import re
from collections import Counter
from collections.abc import Sequence

from jobroll_executor.crontab.programs import program_name
from jobroll_executor.crontab.reader import Entry
from jobroll_executor.worker.declaration import JobOptions

LONGEST_NAME = 60

_FIELD = r"(?:[\d*~]|mon|tue|wed|thu|fri|sat|sun|jan|feb|ma[ry]|apr|ju[nl]|aug|sep|oct|nov|dec)"
# A comment that is no description. Besides making a bad name, code may hold a secret.
_NOT_A_DESCRIPTION = re.compile(
    rf"""
    (?<![^\s\#]) -?[\d*~]\S* \s+ [\d*~]\S* (?:\s+ {_FIELD}\S*){{3}}     # five time fields
    | @(?:reboot|hourly|daily|midnight|weekly|monthly|yearly|annually)\b
    | \w["']?\s*= | ://                                                 # a variable or a URL
    | ^[~.]?/ | \s--?[a-z] | && | [|<`$] | (?<!-)>                      # a command
    | \b dom \s+ mon \s+ dow \b | \( \s* [01] \s*-\s* \d+ \s* \)        # a legend of the fields
    | generated \s tasks                                                # whenever's timestamp
    """,
    re.VERBOSE | re.IGNORECASE,
)
_TOOLS_PREFIX = re.compile(r"^#\s*(Ansible|Puppet Name|Chef Name):")


def name_jobs(entries: Sequence[Entry]) -> list[JobOptions]:
    """Each entry's job, with its name."""
    titles, by_command = list(map(_title, entries)), list(map(_command_name, entries))
    title_uses, command_uses = Counter(titles), Counter(by_command)
    jobs: list[JobOptions] = []
    for entry, title, plain in zip(entries, titles, by_command, strict=True):
        job: JobOptions = {**entry.job, "name": title or plain}
        if title and title_uses[title] > 1:
            job["name"] = f"{title}-{_hash(entry)}"
        # A job keeps its history when its line gains a comment.
        if title and command_uses[plain] == 1 and plain not in titles and plain != job["name"]:
            job["renamed_from"] = plain
        jobs.append(job)
    # Lines that differ only in their schedules or variables can only be numbered. A title has no
    # dot, so a number cannot make one job's name into another's.
    seen: Counter[str] = Counter()
    for job, _ in sorted(zip(jobs, entries, strict=True), key=lambda pair: _order(pair[1])):
        seen[job["name"]] += 1
        if (number := seen[job["name"]]) > 1:
            job["name"] += f".{number}"
    return jobs


def _title(entry: Entry) -> str:
    """The first line of the last paragraph above it, unless code or a legend comes between."""
    title, in_paragraph = "", False
    for comment in entry.comments:
        words = re.findall(r"[^\W_]+", _TOOLS_PREFIX.sub("", comment).lower())
        if _NOT_A_DESCRIPTION.search(comment[:1000].strip("#=-<>| \t")):
            title, in_paragraph = "", False
            continue
        if words and not in_paragraph:
            title = "-".join(words)[:LONGEST_NAME].rstrip("-")
        in_paragraph = bool(words)
    return title


def _command_name(entry: Entry) -> str:
    return f"{program_name(entry.command.arguments[-1])[:LONGEST_NAME]}-{_hash(entry)}"


def _hash(entry: Entry) -> str:
    """Too short to confirm a guess at a strong secret in the command."""
    return hashlib.sha256(os.fsencode(" ".join(entry.text.split()))).hexdigest()[:6]


def _order(entry: Entry) -> tuple[object, ...]:
    return sorted(entry.command.env.items()), entry.job["cron"], entry.text
