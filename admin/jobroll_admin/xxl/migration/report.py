"""What an import tells the person who runs it."""

from collections import defaultdict
from dataclasses import dataclass, field


@dataclass
class Report:
    refused: list[str] = field(default_factory=list)
    """Rows that are left out, each with its reason."""
    notes: defaultdict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    """Each difference, with the jobs, apps or users that it concerns."""

    def refuse(self, subject: str, reason: object) -> None:
        self.refused.append(f"{subject}: {reason}")

    def note(self, subject: str, difference: str) -> None:
        self.notes[difference].append(subject)
