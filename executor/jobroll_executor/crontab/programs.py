"""What a crontab's line starts: its program, or a user's name that only looks like one."""

import os
import pwd
import re
import shlex
import shutil
from collections.abc import Mapping
from pathlib import Path, PurePath

# fmt: off
# These prepare for a line's real work, or begin a compound command.
PREAMBLES = frozenset({
    "cd", "test", "[", "[[", ".", "source", "export", "set", "umask", "ulimit", "sleep", "command",
    "if", "for", "while", "until", "case",
})
# The next word is the program.
PREFIXES = frozenset({"exec", "time", "nice", "nohup", "env", "then", "do", "{", "!"})
OTHER_BUILTINS = frozenset({"eval", "exit", "trap", "type", "unset", "shopt", "read", "wait"})
# fmt: on
# On most hosts these are users and no programs, even if this host lacks them.
USUAL_USERS = frozenset({"root", "www-data", "nobody", "apache", "ubuntu", "ec2-user"})

_PLAIN_NAME = re.compile(r"\w[\w.+-]*")
_USER_THEN_WORD = re.compile(r"([A-Za-z_][\w.-]*)[ \t]+(\S+)", re.ASCII)
# No command starts with an option or an operator, so the word before one is no user.
_NO_COMMAND = re.compile(r"[-|&;<>]|\d>")
# What makes the shell run something else, even if the first program is not found.
_FURTHER_COMMAND = re.compile(r"[;|`]|\$\(|(?<![&>])&(?![&>])\s*\S")
_ASSIGNMENT = re.compile(r"\w+=")


def program_name(command: str) -> str:
    """It goes to the admin, so it is never an argument or a variable's value."""
    words = shlex.shlex(command, posix=True, punctuation_chars=";&|()")
    words.whitespace_split = True
    in_preamble = False
    try:
        for word in words:
            if word in (";", "&&", "||", "("):
                in_preamble = False
            elif _ASSIGNMENT.match(word):
                if re.search(r"`|\$$|\$\{", word):
                    break  # `shlex` cannot tell where a substitution ends.
            elif word in PREAMBLES:
                in_preamble = True
            elif not in_preamble and (name := PurePath(word).name) not in PREFIXES:
                return name if _PLAIN_NAME.fullmatch(name) else "command"
    except ValueError:  # A quote is not closed.
        pass
    return "command"


def user_column(command: str, env: Mapping[str, str]) -> str | None:
    """The first word, if it is a user's name as in /etc/crontab.

    Nothing in a file says that it has that column, and some users, such as `mysql`, are programs
    too. So this goes by which of the first two words can be run here.
    """
    found = _USER_THEN_WORD.match(command)
    if not found or _NO_COMMAND.match(found[2]):
        return None
    first, second = found.groups()
    second_starts_command = (
        second in PREAMBLES
        or second.startswith(("(", "{"))
        or bool(_ASSIGNMENT.match(second) or shutil.which(second, path=env["PATH"]))
    )
    if _can_run(first, env):
        is_path = second.startswith("/") and not Path(second).is_dir()
        return first if _is_user(first) and (second_starts_command or is_path) else None
    # It may be a program that is not installed. That only fails, unless more follows it.
    goes_on = _FURTHER_COMMAND.search(command)
    return first if _is_user(first) or second_starts_command or goes_on else None


def unknown_program(command: str, env: Mapping[str, str]) -> str | None:
    """The first word, if it could be a user's name on another host, and cannot be run here."""
    found = _USER_THEN_WORD.match(command)
    return found[1] if found and not _can_run(found[1], env) else None


def _can_run(word: str, env: Mapping[str, str]) -> bool:
    # A relative folder in PATH counts from where the command starts.
    path = os.pathsep.join(str(Path(env["HOME"], each)) for each in env["PATH"].split(os.pathsep))
    return word in PREAMBLES | PREFIXES | OTHER_BUILTINS or bool(shutil.which(word, path=path))


def _is_user(name: str) -> bool:
    try:
        return name in USUAL_USERS or bool(pwd.getpwnam(name))
    except KeyError:
        return False
