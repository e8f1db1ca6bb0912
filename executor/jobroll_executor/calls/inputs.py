"""Fetches the results of a run's parents, each only when the handler reads it."""

import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeVar, overload

from jobroll_executor.calls.policy import Answer
from jobroll_executor.calls.polling import poll
from jobroll_executor.calls.rest import REPLY_SECONDS, Rest
from jobroll_executor.credentials import AdminAccess
from jobroll_executor.errors import JobrollError
from jobroll_executor.replies import Inputs, ParentFire, Results
from jobroll_executor.run import Run, RunInputs

T = TypeVar("T")

FetchPage = Callable[[int], list[Any]]


def fetch_inputs(access: AdminAccess, run: Run) -> RunInputs:
    # The run has connections of its own, so none can have crossed a fork.
    rest, claim = Rest(access), run.assignment.claim

    def get(path: str, reply: type[T], **query: object) -> T:
        def ask(wait: float) -> Answer[T]:
            if run.cancelled:
                raise JobrollError("The run was stopped while it read its parents' results.")
            url = f"/runs/{run.id}/inputs{path}"
            return rest.poll(url, reply, REPLY_SECONDS, claim=claim, **query)

        return next(poll(ask, timeout=None))

    def fetch_result(parent: ParentFire) -> Any:
        def fetch_page(start: int) -> list[Any]:
            if values := get(f"/{parent.fire}", Results, start=start).values:
                return values
            raise JobrollError(f"The admin no longer has result {start} of {parent.name!r}.")

        return fetch_page(0)[0] if parent.count is None else PagedList(parent.count, fetch_page)

    inputs = get("", Inputs)
    return RunInputs(ParentResults(inputs.parents, fetch_result), inputs.root_params)


class ParentResults(Mapping[str, Any]):
    def __init__(self, parents: list[ParentFire], fetch: Callable[[ParentFire], Any]) -> None:
        self._parents = {parent.name: parent for parent in parents}
        self._fetch = fetch
        self._fetched: dict[str, Any] = {}

    def __getitem__(self, name: str) -> Any:
        if name not in self._parents:
            known = ", ".join(self._parents) or "none"
            raise KeyError(f"{name} is not among this run's parents, which are: {known}")
        if name not in self._fetched:
            self._fetched[name] = self._fetch(self._parents[name])
        return self._fetched[name]

    def __contains__(self, name: object) -> bool:
        return name in self._parents

    def __iter__(self) -> Iterator[str]:
        return iter(self._parents)

    def __len__(self) -> int:
        return len(self._parents)

    def __repr__(self) -> str:
        return f"<the results of {', '.join(self._parents)}>"


class PagedList(Sequence[Any]):
    """A list that holds only the page that was read last. A page starts where it is asked to."""

    def __init__(self, length: int, fetch_page: FetchPage) -> None:
        self._length = length
        self._fetch_page = fetch_page
        # One attribute, so that a handler's threads never see the start of another page.
        self._page: tuple[int, list[Any]] = 0, []

    @overload
    def __getitem__(self, index: int) -> Any: ...

    @overload
    def __getitem__(self, index: slice) -> list[Any]: ...

    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            positions = range(self._length)[index]
            # Read forwards, since each step backwards would fetch a page.
            values = [self[position] for position in sorted(positions)]
            return values if positions.step > 0 else values[::-1]
        if not -self._length <= index < self._length:
            raise IndexError(f"There is no result {index} among {self._length}.")
        position = index % self._length
        start, values = self._page
        if not start <= position < start + len(values):
            start, values = self._page = position, self._fetch_page(position)
        return values[position - start]

    def __reversed__(self) -> Iterator[Any]:
        return iter(self[::-1])

    def __len__(self) -> int:
        return self._length

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, list | PagedList):
            return NotImplemented
        return len(self) == len(other) and all(map(operator.eq, self, other))

    def __repr__(self) -> str:
        return f"<a list of {self._length:,} results>"
