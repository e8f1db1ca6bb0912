"""A job's fields as the text of a form's inputs, and back."""

import re
from collections.abc import Mapping
from datetime import datetime
from typing import Any

from werkzeug.datastructures import MultiDict

from jobroll_admin.console.forms import Inputs, same_text
from jobroll_admin.console.times import for_input, parse_moment
from jobroll_admin.errors import Invalid
from jobroll_admin.model.spec import PARENT_FIELDS, SCHEDULE_KINDS, JobSpec
from jobroll_admin.phrases import _
from jobroll_admin.services.jobs.queries import Job
from jobroll_admin.times import to_datetime, to_millis

# The kinds of parents share one box, and `kind` says which schedule's box counts.
OWN_INPUTS = [name for name in JobSpec.model_fields if name not in PARENT_FIELDS]
INPUTS = [*OWN_INPUTS, "kind", "parents", "parents_rule"]
SCHEDULE_INPUTS = ("kind", *SCHEDULE_KINDS)
MOMENTS = ("at", "starts_at", "ends_at")


def inputs_of(spec: JobSpec, parents: Mapping[int, Job]) -> Inputs:
    """`parents` are those that the viewer may see. The others appear as their ids."""
    names = {
        id: job.spec.name if job.spec.app == spec.app else f"{job.spec.app}/{job.spec.name}"
        for id, job in parents.items()
    }
    return {
        **{name: _text(getattr(spec, name)) for name in OWN_INPUTS},
        "kind": next((kind for kind in SCHEDULE_KINDS if getattr(spec, kind)), "none"),
        "parents": "\n".join(names.get(int(id), f"#{id}") for id in spec.parents),
        "parents_rule": spec.parents_field if spec.parents else "after",
    }


def typed_inputs(form: MultiDict[str, str], shown: Inputs) -> Inputs:
    """An input that was disabled is not sent, and stays as it was shown."""
    sent = {name: "\n".join(filter(None, form.getlist(name))) for name in INPUTS if name in form}
    typed = shown | {name: same_text(text) for name, text in sent.items()}
    # A browser may drop the seconds of a time that nobody touched.
    typed |= {name: shown[name] for name in MOMENTS if f"{typed[name]}:00" == shown[name]}
    return typed | {kind: "" for kind in SCHEDULE_KINDS if kind != typed["kind"]}


def fields_of(typed: Inputs, wanted: Inputs) -> dict[str, Any]:
    """The job fields that the `wanted` inputs stand for. A blank one is None: its default."""
    if typed["kind"] in SCHEDULE_KINDS and not typed[typed["kind"]].strip():
        advice = _("Fill in the schedule, or choose None.")
        raise Invalid(_("%(field)s: %(cause)s", field=typed["kind"], cause=advice))
    fields = {name: _value(name, text) for name, text in wanted.items() if name in OWN_INPUTS}
    if wanted.keys() & {"parents", "parents_rule"}:
        rule = typed["parents_rule"] if typed["parents_rule"] in PARENT_FIELDS else "after"
        parents = [
            int(line[1:]) if re.fullmatch(r"#[0-9]{1,18}", line) else line
            for line in _lines(typed["parents"])
        ]
        fields |= dict.fromkeys(PARENT_FIELDS)
        if rule == "map_over" and len(parents) > 1:
            raise Invalid(_("%(field)s must be one job.", field=rule))
        fields[rule] = next(iter(parents), None) if rule == "map_over" else parents
    return fields


def locked_inputs(code_fields: tuple[str, ...]) -> set[str]:
    """The inputs through which a person could undo what the code says."""
    locked = set(code_fields)
    if locked & set(SCHEDULE_KINDS):
        locked |= set(SCHEDULE_INPUTS)
    if locked & set(PARENT_FIELDS):
        locked |= {"parents", "parents_rule"}
    return locked


def _text(value: object) -> str:
    match value:
        case None:
            return ""
        case bool():
            return str(value).lower()
        case float():
            return str(value).removesuffix(".0")
        case datetime():
            return for_input(to_millis(value))
        case list():
            return "\n".join(sorted(map(str, value)))
        case _:
            return same_text(str(value))


def _value(name: str, text: str) -> object:
    if name == "params":
        return text
    if name in MOMENTS:
        millis = parse_moment(text, name)
        return millis and to_datetime(millis)
    if name == "exclude_dates":
        return re.findall(r"[^\s,;\uff0c]+", text)
    return _lines(text) if name == "notify" else text.strip() or None


def _lines(text: str) -> list[str]:
    return [line.strip() for line in text.split("\n") if line.strip()]
