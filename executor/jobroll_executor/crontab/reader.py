"""Reads a crontab: its variables, its comments, and the lines that run something."""

import codecs
import os
import pwd
import re
import shutil
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from jobroll_executor.crontab.programs import unknown_program, user_column
from jobroll_executor.crontab.schedule import read_schedule
from jobroll_executor.errors import JobrollError
from jobroll_executor.handlers.command import SHELL, Command
from jobroll_executor.worker.declaration import JobOptions
from jobroll_executor.zones import zone_names

SIZE_LIMIT = 1 << 20
LINE_LIMIT = 10_000
# The admin takes no more from one worker.
MOST_JOBS = 1000
LONGEST_RANDOM_DELAY_MINUTES = 24 * 60
CRON_PATH = "/usr/bin:/bin"
SYSTEM_CRONTAB, SYSTEM_FOLDER = Path("/etc/crontab"), Path("/etc/cron.d")
# Each file in or under it is named after the user that cron runs it as.
USERS_FOLDER = Path("/var/spool/cron")
# Cron gives these files' variables, such as LANG, to every command, by way of PAM.
HOST_VARIABLES = (Path("/etc/environment"), Path("/etc/default/locale"))

_VARIABLE = re.compile(r"""(?:"([^"=]+)"|'([^'=]+)'|([^\s="']+))[ \t]*=[ \t]*(.*)""")
_BLANKS = re.compile("[ \t]+")
_ODD_SPACE = re.compile(r"[\s\u200b\ufeff]")
# A backslash keeps the next character, even another backslash, from being special.
_COMMAND_AND_INPUT = re.compile(r"((?:\\.?|[^\\%])*)%?(.*)")


@dataclass(frozen=True)
class Entry:
    comments: list[str]
    """Those that stand directly above its line."""
    text: str
    """All that follows the schedule."""
    command: Command
    job: JobOptions


@dataclass
class Crontab:
    entries: list[Entry] = field(default_factory=list)
    mistakes: list[str] = field(default_factory=list)
    """While there is any, none of the file is served."""
    warnings: list[str] = field(default_factory=list)


def read_file(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            content = file.read(SIZE_LIMIT + 1)
    except OSError as error:
        raise JobrollError(f"Cannot read {path}: {error.strerror}.") from None
    if len(content) > SIZE_LIMIT:
        raise JobrollError(f"{path} is over the limit of {SIZE_LIMIT:,} bytes for a crontab.")
    return content


def read_crontab(path: Path, content: bytes, timezone: str) -> Crontab:
    """`timezone` holds for the lines that no CRON_TZ covers."""
    reader = _Reader(path, timezone)
    for number, line in enumerate(re.split("\r\n|[\r\n]", _decode(content)), 1):
        reader.read(number, line.lstrip(" \t"))
    if len(reader.crontab.entries) > MOST_JOBS:
        reader.crontab.mistakes.append(f"{path} has over {MOST_JOBS:,} jobs. Split it.")
    return reader.crontab


def known_zone(name: str) -> str:
    """As the tzdata package spells it."""
    wanted = name.strip().removeprefix(":").lower()
    for zone in zone_names():
        if zone.lower() == wanted:
            return zone
    raise JobrollError(f"{name!r} is not a time zone. Give a name such as Europe/Zurich.")


class _Reader:
    """A variable holds for the lines below it, so the lines must come in order."""

    def __init__(self, path: Path, timezone: str) -> None:
        self.crontab = Crontab()
        self._path, self._timezone = path, timezone
        real = path.resolve()
        # A file in /etc/cron.d is often a link into a package's folder.
        self._has_users = any(
            each == SYSTEM_CRONTAB or each.parent == SYSTEM_FOLDER
            for each in (real, path.absolute())
        )
        self._env = _default_variables()
        # A system user's home may not exist, and Debian's cron runs its lines all the same.
        self._folder = self._env["HOME"] if os.access(self._env["HOME"], os.X_OK) else "/"
        if real.is_relative_to(USERS_FOLDER) and real.name != self._env["LOGNAME"]:
            self.crontab.mistakes.append(
                f"{path} is the crontab of {real.name}, but its commands would run as "
                f"{self._env['LOGNAME']}. Serve a copy of it as {real.name}."
            )
        self._job: JobOptions = {"timezone": timezone, "misfire": "skip"}
        self._comments: list[str] = []
        self._place = ""

    def read(self, number: int, line: str) -> None:
        self._place = f"{self._path}, line {number}"
        if line.startswith("#"):
            self._comments.append(line)
            return
        try:
            if "\0" in line or len(line) > LINE_LIMIT:
                raise JobrollError(f"A line must be text of at most {LINE_LIMIT:,} characters.")
            if variable := _read_variable(line):
                self._set(*variable)
            elif line.strip():
                self._add_entry(line)
        except JobrollError as error:
            self.crontab.mistakes.append(f"{self._place}: {error}")
        self._comments = []

    def _warn(self, text: str) -> None:
        self.crontab.warnings.append(f"{self._place}: {text}")

    def _set(self, name: str, value: str) -> None:
        if name == "CRON_TZ":
            self._job["timezone"] = known_zone(value) if value else self._timezone
        elif name == "MAILTO":
            self._set_channels([each for each in re.split(r"[,\s]+", value) if each])
        elif name == "RANDOM_DELAY":
            if not re.fullmatch("[0-9]{1,4}", value) or int(value) > LONGEST_RANDOM_DELAY_MINUTES:
                raise JobrollError(f"{name} must be 0 to {LONGEST_RANDOM_DELAY_MINUTES} minutes.")
            self._job["jitter"] = int(value) * 60
        elif name == "HOME":
            self._folder = value
            if not os.access(value, os.X_OK):
                self._warn("HOME is not a folder here, so the lines below would fail.")
        elif name == "SHELL" and not shutil.which(value):
            self._warn("SHELL is not a program here, so the lines below would fail.")
        elif name == "LOGNAME":
            return  # Cron does not let a crontab change it.
        self._env[name] = value

    def _set_channels(self, names: list[str]) -> None:
        self._job.pop("notify", None)
        if names:
            self._job["notify"] = names
            self._warn(
                "MAILTO sends no mail by itself. Output goes to each run's log, and failures to "
                f"the alert channel named {' and '.join(names)}. If the admin has no such channel, "
                "add it under Alert channels in the console, where its alerts wait meanwhile."
            )

    def _add_entry(self, line: str) -> None:
        # cronie's "-" before a line and "-n" before a command only quieten syslog and mail.
        line = line.removeprefix("-")
        fields = 1 if line.startswith("@") else 5
        *times, text = _BLANKS.split(line, fields)
        if odd := _ODD_SPACE.search("".join(times) + text[:1]):
            raise JobrollError(
                f"The schedule has a special space (U+{ord(odd[0]):04X}), perhaps pasted from a "
                "web page. Type plain spaces between the fields."
            )
        if len(times) < fields or not (text := re.sub("^-n[ \t]+", "", text)).strip():
            raise JobrollError(
                "A line must be NAME=value, or a command after five time fields (minute hour day "
                "month weekday) or after a name such as @daily. It cannot go on in the next line."
            )
        cron = read_schedule(times, os.fsencode(text))
        self._check_start(text)
        script, stdin = self._split_input(text)
        env = dict(self._env)
        command = Command(
            [env["SHELL"], "-c", script], env, self._folder, stdin, inherits_env=False
        )
        self.crontab.entries.append(
            Entry(self._comments, text, command, {**self._job, "cron": cron})
        )

    def _check_start(self, text: str) -> None:
        first = text.split()[0]
        if re.fullmatch(r"[*?].*|[\d,/-]*\d", first):
            raise JobrollError("A crontab has five time fields, and this line has more.")
        if self._has_users or user_column(text, self._env):
            raise JobrollError(
                f"{first} looks like a user column, as in /etc/crontab, but every command runs as "
                "the worker's user. Put each user's lines in a file without that column, and serve "
                f"it as that user. If {first} is a program, set PATH= or write its full path."
            )
        if unknown_program(text, self._env):
            self._warn(
                f"{first} is not on the crontab's PATH here, so this line would fail. Set PATH= "
                "above it. If it is a user column, remove it, and serve the file as that user."
            )

    def _split_input(self, text: str) -> tuple[str, str]:
        """The first % ends the command. The rest is its input, where each further % ends a line."""
        found = _COMMAND_AND_INPUT.fullmatch(text)
        assert found
        if "\\\\" in found[1]:
            self._warn(r"\\ reaches the shell as \, as under Debian's cron. cronie passes on both.")
        script = re.sub(r"\\([%\\])", r"\1", found[1])
        stdin = re.sub(r"\\%|%", lambda each: "\n" if each[0] == "%" else "%", found[2])
        if stdin and script.endswith(("+", '+"', "+'")):
            self._warn(r"As under cron, the command ends at its first %. For date, write \%.")
        return script, stdin if stdin.endswith("\n") or not stdin else f"{stdin}\n"


def _decode(content: bytes) -> str:
    """Windows may save UTF-16. Any other bytes reach the shell as they are, valid or not."""
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        content = content.decode("utf-16", "replace").encode()
    return os.fsdecode(content.removeprefix(codecs.BOM_UTF8))


def _read_variable(line: str) -> tuple[str, str] | None:
    """Nothing in a value is expanded, and a # in it begins no comment."""
    if not (found := _VARIABLE.fullmatch(line)):
        return None
    name, value = found[1] or found[2] or found[3], found[4].rstrip(" \t")
    if not value.startswith(("'", '"')):
        return name, value
    inside, closed, rest = value[1:].partition(value[0])
    if rest or not closed:
        raise JobrollError(f"The value of {name} must end with its closing quote.")
    return name, inside


def _default_variables() -> dict[str, str]:
    """Those of cron. None of the worker's own is passed on."""
    variables: dict[str, str] = {}
    for path in HOST_VARIABLES:
        with suppress(OSError):
            for line in os.fsdecode(path.read_bytes()).splitlines():
                if found := re.fullmatch(r"""\s*(?:export )?(\w+)=(["']?)(.*?)\2\s*""", line):
                    variables[found[1]] = found[3]
    try:
        user = pwd.getpwuid(os.getuid())
        name, home = user.pw_name, user.pw_dir
    except KeyError:  # A container may run under a number that has no name.
        name, home = str(os.getuid()), os.environ.get("HOME", "/")
    own = {"SHELL": SHELL, "PATH": CRON_PATH, "HOME": home, "LOGNAME": name, "USER": name}
    return variables | own
