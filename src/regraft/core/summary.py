"""What a result shows when it is printed, or displayed in a notebook."""

import html
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from regraft.core.text import printable, shortened, table

TEXT_ROWS, HTML_ROWS = 10, 100
_LINE_WIDTH, _CELL_WIDTH, _ROW_WIDTH = 160, 60, 110


@dataclass(frozen=True)
class Summary:
    """A few lines, and a table whose most important rows come first."""

    lines: Sequence[str]
    header: Sequence[str] = ()
    rows: Sequence[Sequence[object]] = ()

    def text(self) -> str:
        cells = [[shortened(str(cell), _CELL_WIDTH) for cell in row] for row in self.rows[:TEXT_ROWS]]
        listed = [shortened(line, _ROW_WIDTH) for line in table(self.header, cells)] if cells else []
        lines = [shortened(printable(line), _LINE_WIDTH) for line in self.lines]
        return "\n".join([*lines, *listed, *self._more(TEXT_ROWS)])

    def html(self) -> str:
        rows = [_tags("th", self.header), *(_tags("td", row) for row in self.rows[:HTML_ROWS])]
        listed = f"<table>{''.join(f'<tr>{row}</tr>' for row in rows)}</table>" if self.rows else ""
        # Without these classes Jupyter would typeset what stands between two dollar signs in a name.
        parts = _tags("p", self.lines) + listed + _tags("p", self._more(HTML_ROWS))
        return f'<div class="tex2jax_ignore mathjax_ignore">{parts}</div>'

    def _more(self, shown: int) -> list[str]:
        return [f"and {len(self.rows) - shown:,} more rows"] if len(self.rows) > shown else []


def _tags(tag: str, texts: Iterable[object]) -> str:
    return "".join(f'<{tag} style="text-align: left">{html.escape(printable(str(text)))}</{tag}>' for text in texts)
