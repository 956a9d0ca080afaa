"""How often `diff` cries wolf, and how often it catches a planted slowdown, on recordings from separate processes."""

import multiprocessing
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

from benchmarks import diff_job
from benchmarks.table import Row
from benchmarks.workload import STEPS_PER_MILLION_OPS
from kinetrace import formats
from kinetrace.analysis.diff import Digest, compare, measure

Result = TypeVar("Result")

_PAIRS, _RUNS = 40, 3
_SLOWDOWN, _FAIL_OVER_PCT = 0.25, 10

Runs = list[list[Digest]]


def rows(steps: int) -> Iterator[Row]:
    pairs = max(2, _PAIRS * steps // STEPS_PER_MILLION_OPS)
    planted = [list(diff_job.PLANTS)[trial % len(diff_job.PLANTS)] for trial in range(pairs // 2)]
    sized = {op: _forked(diff_job.calibrate, op, _SLOWDOWN) for op in dict.fromkeys(planted)}
    jobs = [dict[str, int]()] * (2 * pairs) + [{op: sized[op][0]} for op in planted]
    # Round by round, so that the two sides of a pair lie forty recordings apart, and the machine has time to drift.
    rounds = [list(map(_recorded, jobs)) for _ in range(_RUNS)]
    recorded = [[[digest] for digest in of_job] for of_job in zip(*rounds, strict=True)]
    base, same, slower = recorded[:pairs], recorded[pairs : 2 * pairs], recorded[2 * pairs :]

    for count, runs in ((1, "one run"), (_RUNS, f"{_RUNS} runs")):
        yield from _false_alarms(runs, [(one[:count], other[:count]) for one, other in zip(base, same, strict=True)])
        caught = sum(
            _is_caught(one[:count], other[:count], op) for one, other, op in zip(base, slower, planted, strict=False)
        )
        figure = f"`diff`, {runs} a side: planted slowdowns caught, with the right op first"
        yield Row(figure, "", f"{caught} of {len(planted)}", "", "≥ 19 of 20", 20 * caught >= 19 * len(planted))

    shares = sorted(share for _, share in sized.values())
    medians_ms = sorted(digest.median_ns / 1e6 for each in rounds for digest in each[: 2 * pairs])
    yield Row("(the planted work added to a step)", "", f"{shares[0]:.0%} to {shares[-1]:.0%}", "", "", None)
    yield Row(
        "(the median step of identical runs)", "", f"{medians_ms[0]:.1f} to {medians_ms[-1]:.1f} ms", "", "", None
    )


def _false_alarms(runs: str, pairs: list[tuple[Runs, Runs]]) -> Iterator[Row]:
    """An improvement counts too, since it is a regression with the sides swapped."""
    verdicts = Counter(compare(base, new, _FAIL_OVER_PCT).verdict for base, new in pairs)
    alarms = verdicts["regression"] + verdicts["improvement"]
    figure = f"`diff`, {runs} a side: false alarms in identical pairs"
    yield Row(figure, "", f"{alarms} of {len(pairs)}", "", "≤ 1 of 40", 40 * alarms <= len(pairs))
    yield Row(
        "(of those pairs: unchanged; inconclusive)",
        "",
        f"{verdicts['unchanged']}; {verdicts['inconclusive']}",
        "",
        "",
        None,
    )


def _is_caught(base: Runs, new: Runs, op: str) -> bool:
    comparison = compare(base, new, _FAIL_OVER_PCT)
    return comparison.verdict == "regression" and comparison.changes[0].name == op


def _recorded(more_rows: dict[str, int]) -> Digest:
    with tempfile.TemporaryDirectory() as folder:
        _forked(diff_job.record, Path(folder), more_rows)
        (file,) = formats.find(folder)
        return measure(formats.read(file)[0])


def _forked(function: Callable[..., Result], *arguments: Any) -> Result:
    """In a new process. Its parent has only imported torch, which would take ten times as long as a recording."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([diff_job.__name__])
    with ProcessPoolExecutor(1, context) as process:
        return process.submit(function, *arguments).result()
