"""A check as a person reads it: a table for each configuration, why each model failed, and the totals."""

import textwrap
from collections.abc import Iterator

from kinetrace.gate.bench import phrases
from kinetrace.gate.bench.check import Checked, Report
from kinetrace.gate.bench.result import PASSING
from kinetrace.gate.bench.store import LOG
from kinetrace.report.table import Column, facts, table
from kinetrace.report.text import printable

_WIDTH = 120


def render(report: Report) -> str:
    return "".join(f"{printable(line)}\n" for line in _lines(report))


def _lines(report: Report) -> Iterator[str]:
    columns = [Column(title, "<" if title in phrases.WORDS else ">") for title in phrases.titles(report)]
    for name, models in phrases.by_configuration(report):
        yield name
        yield from map(str, table(columns, (phrases.cells(checked, report) for checked in models), _WIDTH))
        yield ""
        if explanations := [line for checked in models if checked.reason for line in _explanation(checked)]:
            yield from (*explanations, "")
    if origins := list(map(str, facts(phrases.origins(report), _WIDTH))):
        yield from (*origins, "")
    yield from phrases.remarks(report)
    yield phrases.totals(report)


def _explanation(checked: Checked) -> Iterator[str]:
    text = f"{phrases.verdict(checked)} {checked.model}: {checked.reason}"
    yield from textwrap.wrap(text, _WIDTH, subsequent_indent="    ", break_on_hyphens=False)
    if checked.speed and checked.speed.is_slower:
        yield f"    {checked.speed.command}"
    yield from [f"    {run.folder / LOG}" for run in checked.runs if run.result.accuracy not in PASSING][-1:]
