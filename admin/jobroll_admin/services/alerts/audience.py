"""Who wants to hear about a job."""

from msgspec import Struct, json
from sqlalchemy import ColumnElement, Connection, select

from jobroll_admin.db.tables.jobs import jobs
from jobroll_admin.phrases import Phrase, _
from jobroll_admin.services.jobs.queries import LIVE


class Audience(Struct):
    """The part of a job's definition that alerts need, which is far quicker to parse."""

    app: str
    name: str
    owner: str
    notify: list[str]

    def with_owner(self, detail: Phrase) -> Phrase:
        if not self.owner:
            return detail
        return _("%(detail)s (owner: %(owner)s)", detail=detail, owner=self.owner)


_parse = json.Decoder(Audience).decode


def load_audiences(conn: Connection, *where: ColumnElement[bool]) -> dict[int, Audience]:
    query = select(jobs.c.id, jobs.c.spec).where(LIVE, *where)
    return {id: _parse(spec) for id, spec in conn.execute(query)}
