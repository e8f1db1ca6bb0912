"""The names of a crontab's jobs, which do not depend on where a line stands.

Nor do they depend on when it runs, unless nothing else tells two lines apart.
"""

import hashlib
import os
import re
from collections import Counter
from collections.abc import Sequence

from jobroll_executor.crontab.programs import program_name
from jobroll_executor.crontab.reader import Entry
from jobroll_executor.crontab.schedule import sort_key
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
    | ^ min(?:ute)? \W+ h(?:ou)?r \W+ (?:day|mday|dom) \b
    | ^ Ansible: \s None $                                              # an entry with no name
    | generated \s tasks                                                # whenever's timestamp
    """,
    re.VERBOSE | re.IGNORECASE,
)
_DISABLED_LINE = re.compile(r"#[#\s]*(?:@\w+|[\d*~]\S*(?:\s+\S+){4})\s(.*)")
_TOOLS_PREFIX = re.compile(r"^#\s*(Ansible|Puppet Name|Chef Name):")


def name_jobs(entries: Sequence[Entry]) -> list[JobOptions]:
    """Each entry's job, with its name."""
    titles, by_command = list(map(_title, entries)), list(map(_command_name, entries))
    title_uses = Counter(titles)
    wanted = [
        f"{title}-{_hash(entry)}" if title and title_uses[title] > 1 else title or plain
        for entry, title, plain in zip(entries, titles, by_command, strict=True)
    ]
    taken = set(wanted)
    jobs: list[JobOptions] = []
    for entry, name, plain, name_without_comments in zip(
        entries, _numbered(wanted, entries), by_command, _numbered(by_command, entries), strict=True
    ):
        jobs.append({**entry.job, "name": name})
        # A job keeps its history when its line gains a comment.
        if plain not in taken:
            jobs[-1]["renamed_from"] = [name_without_comments]
    return jobs


def _numbered(names: Sequence[str], entries: Sequence[Entry]) -> list[str]:
    """Lines that differ only in their schedules or variables can only be numbered.

    A title has no dot, so a number cannot make one job's name into another's.
    """
    numbered, seen = list(names), Counter[str]()
    for index in sorted(range(len(names)), key=lambda index: _order(entries[index])):
        seen[names[index]] += 1
        if (number := seen[names[index]]) > 1:
            numbered[index] += f".{number}"
    return numbered


def _title(entry: Entry) -> str:
    """The first line of the last paragraph above it, unless code or a legend comes between."""
    title, in_paragraph = "", False
    for comment in entry.comments:
        # People change a schedule by commenting the line out and writing it again below.
        if _is_earlier_version(comment, entry):
            continue
        words = re.findall(r"[^\W_]+", _TOOLS_PREFIX.sub("", comment).lower())
        if _NOT_A_DESCRIPTION.search(comment[:1000].strip("#=-<>| \t")):
            title, in_paragraph = "", False
            continue
        if words and not in_paragraph:
            title = "-".join(words)[:LONGEST_NAME].rstrip("-")
        in_paragraph = bool(words)
    return title


def _is_earlier_version(comment: str, entry: Entry) -> bool:
    found = _DISABLED_LINE.fullmatch(comment)
    return bool(found and found[1].split() == entry.text.split())


def _command_name(entry: Entry) -> str:
    return f"{program_name(entry.command.arguments[-1])[:LONGEST_NAME]}-{_hash(entry)}"


def _hash(entry: Entry) -> str:
    """Too short to confirm a guess at a strong secret in the command."""
    return hashlib.sha256(os.fsencode(" ".join(entry.text.split()))).hexdigest()[:6]


def _order(entry: Entry) -> tuple[object, ...]:
    return sorted(entry.command.env.items()), sort_key(str(entry.job["cron"])), entry.text
