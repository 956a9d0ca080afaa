"""`kinetrace diff --markdown`: a comment for a pull request, in which text from a trace stays text."""

import re
from collections.abc import Iterator, Sequence

from kinetrace.analysis.diff import Comparison
from kinetrace.quantities import counted
from kinetrace.report import diff_rows
from kinetrace.report.text import shortened

MOST_BYTES = 60_000  # GitHub takes 65,536 characters, and a workflow may add a few of its own

_LONGEST_NAME, _LONGEST_SENTENCE = 100, 500
_UNSAFE_IN_BACKTICKS = re.compile(r"[|`<@]|^\s|\s$|^$")
_PUNCTUATION = re.compile(r"[^\w\s:,.()/=+-]|_")
_PLAIN_WORD = re.compile(r"\(?([+-]?\d[\d.,]*%?|[A-Za-z][A-Za-z'-]*|/)\)?[,.;:]?")


def code(text: str) -> str:
    """GitHub makes no link, mention or markup of code. Parsers disagree on pipes in it, so those go as entities."""
    text = shortened(text, _LONGEST_NAME)
    if _UNSAFE_IN_BACKTICKS.search(text):
        return f"<code>{_PUNCTUATION.sub(lambda found: f'&#{ord(found[0])};', text)}</code>"
    return f"`{text}`"


def prose(sentence: str) -> str:
    """For a sentence that may quote a trace: all but plain words and numbers become code."""
    words = shortened(sentence, _LONGEST_SENTENCE).split()
    return " ".join(word if _PLAIN_WORD.fullmatch(word) else _quoted(word) for word in words)


def _quoted(word: str) -> str:
    name = word[:-1] if len(word) > 1 and word[-1] in ",.;" else word
    return code(name) + word[len(name) :]


def document(comparison: Comparison) -> str:
    head = "\n".join(_head(comparison))
    return f"{head}\n{_counts(comparison, MOST_BYTES - len(head.encode()))}\n"


def _head(comparison: Comparison) -> Iterator[str]:
    yield f"### Kinetrace: {comparison.verdict}\n\n{prose(comparison.reason)}\n"
    yield f"- Base: {diff_rows.side(comparison.base)}\n- New: {diff_rows.side(comparison.new)}"
    if comparison.rank is not None:
        yield f"- The ops are those of rank {comparison.rank}, which is the busiest."
    yield from (f"- **Differs:** {what}: {code(base)} → {code(new)}" for what, base, new in comparison.differences)
    yield from (f"- {prose(note)}" for note in comparison.notes)
    if rows := list(diff_rows.change_rows(comparison)):
        yield f"\n{_line(diff_rows.CHANGE_TITLES)}\n|---|---|--:|--:|--:|--:|"
        yield from map(_row, rows)


def _counts(comparison: Comparison, room: int) -> str:
    """All of them, unless the comment would then be refused."""
    rows = list(map(_row, diff_rows.count_rows(comparison)))
    if not rows:
        return "\nNo count has changed."
    lines = [f"\n{_line(diff_rows.COUNT_TITLES)}\n|---|--:|--:|"]
    room -= 200  # for the titles and the last line
    for position, row in enumerate(rows):
        if (room := room - len(row.encode()) - 1) < 0:
            lines.append(f"\nA comment has no room for {counted(len(rows) - position, 'more count')}: see `--json`.")
            break
        lines.append(row)
    return "\n".join(lines)


def _row(row: diff_rows.Row) -> str:
    return _line(
        ["<br>".join([code(row.name), *(f"{caption} {code(text)}" for caption, text in row.details)]), *row.cells]
    )


def _line(cells: Sequence[str]) -> str:
    return f"| {' | '.join(cells)} |"
