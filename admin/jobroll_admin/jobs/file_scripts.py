"""The `script` of a job in a file.

Only administrators read or write its source. Anyone else's file has just the language, which is
enough to refuse creating the job without its script.
"""

from collections.abc import Sequence
from typing import Any
from zlib import crc32

from pydantic import BaseModel, ConfigDict, ValidationError

from jobroll_admin.access.principal import Principal
from jobroll_admin.errors import Forbidden, Invalid
from jobroll_admin.jobs.editor import Editor, Saved
from jobroll_admin.jobs.scripts import Script, add_versions, clean_script, current_scripts
from jobroll_admin.validation import explain

REMARK = "Applied from a file"


class FileScript(BaseModel):
    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True, defer_build=True)

    language: str
    source: str | None = None
    """Only for administrators. Without it, the job keeps the script that it has."""


def show_script(who: Principal, script: Script) -> dict[str, str]:
    return {"language": script.language} | ({"source": script.source} if who.is_admin else {})


def parse_script(fields: Any) -> FileScript | None:
    if fields is None:
        return None
    if not isinstance(fields, dict):
        raise Invalid("script must have the fields language and source.")
    try:
        given = FileScript.model_validate(fields)
        # A job that came from XXL-JOB may still be waiting for its source.
        clean = clean_script(given.language, given.source or "", may_be_blank=True)
    except ValidationError as error:
        raise Invalid(f"script: {explain(error, FileScript.model_fields)}") from None
    except Invalid as error:
        raise Invalid(f"script: {error}") from None
    return FileScript(language=clean.language, source=given.source and clean.source)


def apply_scripts(
    editor: Editor, wanted: Sequence[tuple[Saved, FileScript]]
) -> dict[int, tuple[str | None, str | None]]:
    """Returns a summary of the old and the new script of each job whose script has changed."""
    stored = current_scripts(editor.conn, editor.get([job.id for job, _ in wanted]))
    changed = {}
    for job, given in wanted:
        old, name = stored.get(job.id), "/".join(job.spec.full_name)
        if given.source is None:
            if old is None or old.language != given.language:
                raise Invalid(
                    f"script: the file has no source for {name}, and no {given.language} script "
                    "is stored for it. An administrator's export includes the source."
                )
        elif not editor.who.is_admin:
            raise Forbidden(f"script: only an administrator can give the source of {name}.")
        elif old is None or (old.language, old.source) != (given.language, given.source):
            changed[job.id] = Script(given.language, given.source, REMARK)
    if changed:
        add_versions(editor, list(changed.items()))
    return {id: (_summary(stored.get(id)), _summary(script)) for id, script in changed.items()}


def _summary(script: Script | None) -> str | None:
    if script is None:
        return None
    source = script.source.encode()
    return f"{script.language}, {len(source):,} bytes, CRC {crc32(source):08x}"
