"""Tables as text, for a terminal or a Markdown page."""

import re
from collections.abc import Iterable, Sequence
from io import StringIO

from visionmlp.core.terminal import printable

# An underscore inside a word is not emphasis.
_MARKDOWN = re.compile(r"[\\`*\[\]<>|&~$#]|(?<![^\W_])_|_(?![^\W_])")
_NEVER_WRAPPED = 1_000_000


def markdown_text(text: str) -> str:
    """`text` on one line, with everything escaped that Markdown would take for formatting."""
    return _MARKDOWN.sub(r"\\\g<0>", " ".join(text.split()))


def text_table(header: Sequence[str], rows: Iterable[Sequence[str]], text_columns: int, markdown: bool = True) -> str:
    """The first `text_columns` are aligned left. The others hold numbers, and are aligned right."""
    from rich import box
    from rich.console import Console
    from rich.table import Table

    def escape(cell: str) -> str:
        return printable(markdown_text(cell) if markdown else cell)

    table = Table(box=box.MARKDOWN if markdown else None, pad_edge=markdown)
    for position, title in enumerate(header):
        table.add_column(escape(title), justify="left" if position < text_columns else "right")
    for row in rows:
        table.add_row(*map(escape, row))
    text = StringIO()
    console = Console(
        file=text,
        width=_NEVER_WRAPPED,
        color_system=None,
        markup=False,
        emoji=False,
        force_jupyter=False,
        legacy_windows=False,
    )
    console.print(table)
    return text.getvalue().strip()
