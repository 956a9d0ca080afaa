"""Hand-built training loops, and their comparison."""

import random
import re

from builders import Span, build, label

from kinetrace.analysis.diff import compare, measure

US = 1000
SMALL = {f"aten::small_{letter}": 20 + 3 * index for index, letter in enumerate("abcdefghijkl")}  # 438 us in all
USUAL = {"aten::mm": 400, **SMALL}


def loop(times_us=USUAL, steps=10, *, outside_us=162, jitter=0, seed=0, first=1, start=0, args=None, **meta):
    """`times_us` is each op's time, or a function of the step that gives them. With USUAL, a step takes 1 ms.

    `aten::mm@2` is a further call of `aten::mm`.
    """
    spans, now, noise = [], start, random.Random(seed)
    for step in range(first, first + steps):
        began = now
        for name, us in (times_us(step) if callable(times_us) else times_us).items():
            end = now + round(us * US * noise.gauss(1, jitter))
            spans.append(Span(re.sub(r"@\d$", "", name), now, now := end, args=(args or {}).get(name)))
        now += round(outside_us * US)
        spans.append(label(f"ProfilerStep#{step}", began, now))
    return build(*spans, start_ns=start, **meta)


def scaled(factor, times_us=USUAL):
    return {name: us * factor for name, us in times_us.items()}


def on_a_slow_machine(factor, times_us=USUAL):
    """It slows every op, but by unequal amounts."""
    return {name: us * factor ** (0.8 + index % 5 / 10) for index, (name, us) in enumerate(times_us.items())}


def diff(base, new, fail_over_pct=10):
    """Each side is a trace, or a list of one for each run."""
    runs = ([[measure(trace)] for trace in (side if isinstance(side, list) else [side])] for side in (base, new))
    return compare(*runs, fail_over_pct)
