"""What changed in a field, by name and without the parts that stayed the same."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from flask_babel import gettext

from jobroll_admin.access.audit import Entry
from jobroll_admin.console.forms import Edit
from jobroll_admin.console.rights import ROLE_INPUT, app_label
from jobroll_admin.console.signin import current_principal
from jobroll_admin.console.times import local, parse_moment
from jobroll_admin.console.vocabulary import field_choices, field_labels
from jobroll_admin.model.spec import PARENT_FIELDS
from jobroll_admin.services.jobs.search import names_of
from jobroll_admin.text import storable
from jobroll_admin.web import context

# Characters that are kept on each side of the part that differs, and of that part itself.
AROUND = 24
LONGEST = 160
EDITS = ("job.edit", "user.edit", "pool.create", "pool.edit")
# The rest of what these record is said by their label or their link.
UNSHOWN = ("run", "runs")


class Difference(NamedTuple):
    label: str
    old: str | None
    """None for a value that was set without replacing another."""
    new: str


def differences_by_entry(entries: Iterable[Entry]) -> dict[int, list[Difference]]:
    changes = {entry.id: _changes(entry) for entry in entries}
    lists = (side for each in changes.values() for n in PARENT_FIELDS for side in each.get(n, ()))
    jobs = names_of(context(), current_principal(), {id for ids in lists for id in _ids(ids)})
    describer = _Describer({id: job.name for id, job in jobs.items()})
    return {
        id: [found for name, pair in each.items() for found in describer.compare(name, *pair)]
        for id, each in changes.items()
    }


def conflicts_of(edit: Edit) -> list[Difference]:
    """From what someone else has saved to what this person typed."""
    describer = _Describer({})
    found: list[Difference] = []
    for name in edit.conflicts:
        old, new = edit.stored.get(name, ""), edit.mine[name]
        if (app := name.removeprefix(ROLE_INPUT)) != name:
            found += describer.compare("grants", {app: old}, {app: new})
        else:
            found += describer.compare(name, old, new)
    return found


def _changes(entry: Entry) -> Mapping[str, Any]:
    """Each field with its old and its new value."""
    kind, detail = entry.action.kind, entry.action.detail
    if kind in EDITS:
        return detail
    if kind in ("job.pause", "job.resume"):
        return {}
    return {name: (None, new) for name, new in detail.items() if new and name not in UNSHOWN}


class _Describer:
    def __init__(self, job_names: Mapping[int, str]) -> None:
        self._labels, self._choices, self._job_names = field_labels(), field_choices(), job_names

    def compare(self, name: str, old: Any, new: Any) -> Iterator[Difference]:
        if isinstance(new, dict):
            for app in sorted({*(old or {}), *new}):
                if (was := (old or {}).get(app)) != new.get(app):
                    before = None if old is None else self._text(name, was)
                    yield Difference(app_label(app), before, self._text(name, new.get(app)))
            return
        label = self._labels.get(name, name)
        before, after = _without_common_ends(self._text(name, old), self._text(name, new))
        yield Difference(label, None if old is None else before, after)

    def _text(self, name: str, value: Any) -> str:
        if value in (None, "", []):
            return ""
        if name in PARENT_FIELDS:
            value = [
                self._job_names.get(id) or gettext("a job you cannot see") for id in _ids(value)
            ]
        if isinstance(value, list):
            return ", ".join(map(str, value))
        if name == "at" or name.endswith("_at"):
            return _time_text(value)
        text = str(value).lower() if isinstance(value, bool) else str(value)
        return self._choices.get(name, {}).get(text, text)


def _time_text(text: str) -> str:
    try:
        return local(parse_moment(text, "at") or 0)
    except ValueError:
        return text


def _without_common_ends(old: str, new: str) -> tuple[str, str]:
    """Cutting two long texts at the same length could leave them looking the same."""
    if max(len(old), len(new)) <= 2 * AROUND:
        return old, new
    head = _common_length(old, new)
    tail = _common_length(old[head:][::-1], new[head:][::-1])
    start, spare = max(head - AROUND, 0), max(tail - AROUND, 0)

    def cut(text: str) -> str:
        middle = storable(text[start : len(text) - spare], LONGEST)
        return ("…" if start else "") + middle + ("…" if spare else "")

    return cut(old), cut(new)


def _common_length(one: str, other: str) -> int:
    differing = (n for n, (a, b) in enumerate(zip(one, other, strict=False)) if a != b)
    return next(differing, min(len(one), len(other)))


def _ids(parents: Any) -> list[int]:
    return [parents] if isinstance(parents, int) else parents or []
