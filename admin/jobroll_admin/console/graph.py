"""Where the boxes and arrows of a dependency graph go: parents left, children right."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from graphlib import TopologicalSorter
from statistics import fmean

BOX_WIDTH, BOX_HEIGHT = 168, 52
COLUMN, ROW = BOX_WIDTH + 48, BOX_HEIGHT + 16


@dataclass(frozen=True)
class Drawing:
    width: int
    height: int
    boxes: dict[int, tuple[int, int, int, int]]
    """Each job's x, y, width and height."""
    arrows: list[str]
    """SVG paths."""


def draw(links: Collection[tuple[int, int]]) -> Drawing:
    parents: defaultdict[int, list[int]] = defaultdict(list)
    for parent, child in sorted(links):
        parents[child].append(parent)
    depth: dict[int, int] = {}
    columns: defaultdict[int, list[int]] = defaultdict(list)
    for job in TopologicalSorter(parents).static_order():
        depth[job] = max((depth[parent] + 1 for parent in parents[job]), default=0)
        columns[depth[job]].append(job)

    rows = max(map(len, columns.values()))
    corners: dict[int, tuple[int, int]] = {}
    for column, jobs in sorted(columns.items()):
        # Each job goes near the middle of its parents, which keeps most arrows from crossing.
        jobs.sort(key=lambda job: (fmean([corners[p][1] for p in parents[job]] or [0]), job))
        for row, job in enumerate(jobs):
            corners[job] = column * COLUMN, (2 * row + rows - len(jobs)) * ROW // 2
    # An arrow that skips a column passes beneath all boxes, or it would seem to end at one.
    bypass = rows * ROW - (ROW - BOX_HEIGHT) // 2
    return Drawing(
        width=(len(columns) - 1) * COLUMN + BOX_WIDTH,
        height=bypass + 1,
        boxes={job: (x, y, BOX_WIDTH, BOX_HEIGHT) for job, (x, y) in corners.items()},
        arrows=[_arrow(corners[parent], corners[child], bypass) for parent, child in sorted(links)],
    )


def _arrow(parent: tuple[int, int], child: tuple[int, int], bypass: int) -> str:
    gap = COLUMN - BOX_WIDTH
    x, y, end_y = parent[0] + BOX_WIDTH, parent[1] + BOX_HEIGHT // 2, child[1] + BOX_HEIGHT // 2

    def bend(drop: int) -> str:
        return f"c{gap // 2} 0 {gap // 4} {drop} {gap} {drop}"

    if child[0] - x == gap:
        path = bend(end_y - y)
    else:
        path = f"{bend(bypass - y)}H{child[0] - gap}{bend(end_y - bypass)}"
    return f"M{x} {y}{path}m-5 -4l5 4l-5 4"
