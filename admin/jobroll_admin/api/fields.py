"""The kinds of value that calls take, and how stored values appear in replies."""

import re
from collections.abc import Callable, Sequence
from datetime import datetime
from typing import Annotated, Any, TypeVar

from msgspec import Struct
from msgspec.structs import asdict
from pydantic import AfterValidator, AwareDatetime, BaseModel, BeforeValidator, ConfigDict, Field

from jobroll_admin.db import paging
from jobroll_admin.errors import Invalid
from jobroll_admin.text import LARGEST_INTEGER, UNSTORABLE
from jobroll_admin.times import to_millis, to_moment
from jobroll_admin.watch import LONGEST_WAIT_SECONDS
from jobroll_executor.replies import Page

T = TypeVar("T")
U = TypeVar("U")
S = TypeVar("S", bound=Struct)


class Body(BaseModel):
    """The base of every request body."""

    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True, defer_build=True)


def _storable(text: str) -> str:
    if UNSTORABLE.search(text):
        raise Invalid("must not contain NUL or half of a surrogate pair.")
    return text.strip()


def _rfc_3339(value: Any) -> str:
    # Pydantic would take a number for a time, and guess its unit.
    if not (isinstance(value, str) and re.match(r"\s*\d{4}-", value)):
        raise Invalid("must be a time like 2027-01-31T09:30:00Z.")
    # The plus of an offset arrives as a space unless the URL escapes it.
    return re.sub(r"(?<=:\d\d) (?=\d\d:\d\d$)", "+", value.strip())


Text = Annotated[str, Field(max_length=1000), AfterValidator(_storable)]
Time = Annotated[AwareDatetime, BeforeValidator(_rfc_3339)]
Limit = Annotated[int, Field(ge=1, le=paging.MAX_LIMIT)]
Wait = Annotated[
    float,
    Field(ge=0, description=f"Seconds to wait for a change; {LONGEST_WAIT_SECONDS} at most count."),
]
Cursor = Annotated[int, Field(ge=0, le=LARGEST_INTEGER, description="`next` of the page before.")]


def millis(moment: datetime | None) -> int | None:
    return None if moment is None else to_millis(moment)


def present(shape: type[S], record: Struct, **more: Any) -> S:
    """The fields of a service's record that `shape` has, with those named `..._at` as times."""
    stored = asdict(record) | more
    values = ((name, stored[name]) for name in shape.__struct_fields__)
    return shape(*(to_moment(value) if name.endswith("_at") else value for name, value in values))


def present_page(shape: type[S], page: paging.Page[Any]) -> Page[S]:
    return show_page(page, lambda records: [present(shape, record) for record in records])


def show_page(page: paging.Page[T], show: Callable[[Sequence[T]], list[U]]) -> Page[U]:
    # As text, because a cursor may be too large for a JavaScript number.
    return Page(show(page.items), None if page.next is None else str(page.next))
