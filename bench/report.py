"""The table at the end: a column for each side, and Jobroll's ratios to the peer."""

from collections.abc import Mapping

from bench.measures.fires import HELD, MIXED_HELD
from bench.options import Figures
from bench.output import print_table

PEER = "XXL-JOB"


def print_report(sides: Mapping[str, Figures]) -> None:
    columns = {name: _with_mixed_share(figures) for name, figures in sides.items()}
    if peer := sides.get(PEER):
        for name in [name for name in sides if name != PEER]:
            columns[f"{name} / {PEER}"] = {
                label: value / peer[label]
                for label, value in sides[name].items()
                if peer.get(label)
            }

    labels = dict.fromkeys(label for figures in columns.values() for label in figures)
    rows = ([label, *(_format(each.get(label)) for each in columns.values())] for label in labels)
    print_table(["Measure", *columns], rows)


def _with_mixed_share(figures: Figures) -> Figures:
    if figures.get(HELD) and MIXED_HELD in figures:
        return {**figures, "mixed load / plain load": figures[MIXED_HELD] / figures[HELD]}
    return figures


def _format(value: float | None) -> str:
    if value is None:
        return ""
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
