"""How often `diff` cries wolf, and how often it catches a planted slowdown, on recordings from separate processes."""

import multiprocessing
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

from benchmarks import diff_job
from benchmarks.table import Row
from benchmarks.workload import STEPS_PER_MILLION_OPS
from kinetrace import formats
from kinetrace.analysis.diff import Digest, compare, measure
from kinetrace.quantities import counted

Result = TypeVar("Result")

_PAIRS, _RUNS = 40, 3
_AT_ONCE = 4  # on few cores, the recordings are each other's noise
_SLOWDOWN, _FAIL_OVER_PCT = 0.25, 10

Runs = list[list[Digest]]


def rows(steps: int) -> Iterator[Row]:
    pairs = max(2, _PAIRS * steps // STEPS_PER_MILLION_OPS)
    planted = [list(diff_job.PLANTS)[trial % len(diff_job.PLANTS)] for trial in range(pairs // 2)]
    ops = list(dict.fromkeys(planted))
    recorded: list[Runs] = [[] for _ in range(2 * pairs + len(planted))]
    base, same, slower = recorded[:pairs], recorded[pairs : 2 * pairs], recorded[2 * pairs :]
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        sized = dict(zip(ops, pool.map(lambda op: _forked(diff_job.calibrate, op, _SLOWDOWN), ops), strict=True))
        shares = sorted(share for _, share in sized.values())
        yield Row("(the planted work adds to a step)", "", f"{shares[0]:.0%} to {shares[-1]:.0%}", "", "", None)
        jobs = [dict[str, int]()] * (2 * pairs) + [{op: sized[op][0]} for op in planted]
        # Round by round, so that the sides of a pair lie forty recordings apart, and the machine has time to drift.
        for count in range(1, _RUNS + 1):
            for runs, digest in zip(recorded, pool.map(_recorded, jobs), strict=True):
                runs.append([digest])
            if count in (1, _RUNS):
                title = f"`diff`, {counted(count, 'run')} a side"
                yield from _false_alarms(title, base, same)
                yield _catches(title, base, slower, planted)
    medians_ms = sorted(digest.median_ns / 1e6 for runs in base + same for (digest,) in runs)
    yield Row(
        "(the median step of identical runs)", "", f"{medians_ms[0]:.1f} to {medians_ms[-1]:.1f} ms", "", "", None
    )


def _false_alarms(title: str, base: list[Runs], same: list[Runs]) -> Iterator[Row]:
    """An improvement counts too, since it is a regression with the sides swapped."""
    verdicts = Counter(compare(*pair, _FAIL_OVER_PCT).verdict for pair in zip(base, same, strict=True))
    alarms = verdicts["regression"] + verdicts["improvement"]
    figure = f"{title}: false alarms in identical pairs"
    yield Row(figure, "", f"{alarms} of {len(base)}", "", "≤ 1 of 40", 40 * alarms <= len(base))
    others = f"{verdicts['unchanged']}; {verdicts['inconclusive']}"
    yield Row("(of those pairs: unchanged; inconclusive)", "", others, "", "", None)


def _catches(title: str, base: list[Runs], slower: list[Runs], planted: list[str]) -> Row:
    found = (compare(*pair, _FAIL_OVER_PCT) for pair in zip(base, slower, strict=False))
    caught = sum(
        one.verdict == "regression" and one.changes[0].name == op for one, op in zip(found, planted, strict=True)
    )
    figure = f"{title}: planted slowdowns caught, with the right op first"
    return Row(figure, "", f"{caught} of {len(planted)}", "", "≥ 19 of 20", 20 * caught >= 19 * len(planted))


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
