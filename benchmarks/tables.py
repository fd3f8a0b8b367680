"""Benchmark results as Markdown tables."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, field


@dataclass
class Table:
    """A table that `str` formats as Markdown. `name` identifies its marker comment in docs/performance.md."""

    name: str
    header: Sequence[str]
    rows: list[Sequence[object]] = field(default_factory=list)

    def add_row(self, *cells: object) -> None:
        """Append a row with one of `cells` in each column."""
        self.rows.append(cells)

    def __str__(self) -> str:
        lines = (self.header, ["---"] * len(self.header), *self.rows)
        return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


def replace_table(page: str, table: Table) -> str:
    """Return the Markdown text `page` with `table` between its marker comment and the next `<!-- end -->`."""
    marked_text = re.compile(rf"(?<=<!-- {table.name} -->\n).*?(?=<!-- end -->)", re.DOTALL)
    return marked_text.sub(f"\n{table}\n\n", page, count=1)
