from dataclasses import replace

import numpy as np
import pytest
from builders import Allocation, Span, build, content, label, spans_of
from hypothesis import given, settings
from hypothesis import strategies as st

from kinetrace.model import COUNTER, OPEN, TRUNCATED, BackendUse, ClockAnchor, Gap, Lane
from kinetrace.model.editing import cut, shifted

LANES = [Lane("41"), Lane("7", "stream 7", "0")]


def times(trace):
    return [span[:3] for span in spans_of(trace)]


def launched(name, launch_ns, start, end, correlation):
    launch = Span(f"launch {name}", launch_ns, launch_ns + 1, "cuda_runtime", correlation=correlation)
    return launch, Span(name, start, end, "kernel", 1, correlation=correlation)


def at(ns):
    trace = build(
        Span("a", ns + 1, ns + 2, args={"k": 1}),
        allocations=[Allocation(ns + 3, 8, 16)],
        start_ns=ns,
        end_ns=ns + 9,
        gaps=(Gap(ns + 4, ns + 5, "off"), Gap(ns + 6, None, "full")),
        clock_anchors=(ClockAnchor(ns, 77),),
        backends=(BackendUse("toy", prepared_ns=ns), BackendUse("unprepared")),
    )
    return replace(trace, counters=np.array([(ns + 7, 0, 1.5)], COUNTER))


def test_a_shift_moves_every_time_and_leaves_the_original():
    moved = shifted(original := at(100), -30)
    for trace, expected in ((moved, at(70)), (original, at(100))):
        assert (content(trace), trace.counters.tolist()) == (content(expected), expected.counters.tolist())


def test_only_an_unchanged_trace_keeps_its_source():
    trace = replace(at(0), source=object())
    assert [one.source for one in (shifted(trace, 0), shifted(trace, 1), cut(trace, 0, 5))] == [
        trace.source,
        None,
        None,
    ]


def test_a_cut_takes_its_start_but_not_its_end_and_shortens_what_crosses_them():
    spans = [
        label("all", 0, 30),
        Span("before", 5, 10),
        Span("first", 10, 10),
        Span("out", 15, 25),
        Span("last", 20, 20),
    ]
    assert times(cut(build(*spans), 10, 20)) == [("all", 10, 20), ("first", 10, 10), ("out", 15, 20)]


def test_a_shortened_span_is_marked_at_the_edge_that_it_crossed():
    spans = label("both", 0, 30), Span("early", 5, 12), Span("fits", 12, 20), Span("late", 15, 25, lane=1)
    flags = {span.name: span.flags for span in spans_of(cut(build(*spans), 10, 20))}
    assert flags == {"both": TRUNCATED | OPEN, "early": TRUNCATED, "fits": 0, "late": OPEN}


def test_shortened_spans_are_sorted_anew_and_keep_their_links():
    spans = [Span("gone", 0, 1), Span("short", 2, 12), Span("long", 10, 18)]
    nodes = [Span(f"back of {span.name}", 11 + i, 12 + i, lane=1, forward=i) for i, span in enumerate(spans)]
    result = spans_of(cut(build(*spans, *nodes), 10, 20))
    assert [(span.name, span.forward) for span in result] == [
        ("long", -1),
        ("short", -1),
        ("back of gone", -1),
        ("back of short", 1),
        ("back of long", 0),
    ]


def test_a_cut_keeps_only_the_texts_that_it_uses():
    spans = cut(build(Span("a", 0, 1, args={"a": 1}), Span("b", 2, 3, args={"b": 2})), 2, 3).spans
    assert (spans.names, spans.arg_sets, spans.args.tolist()) == (["b"], ["", '{"b": 2}'], [1])


@pytest.fixture
def behind():
    """The device runs behind the host, whose time from 10 to 20 is cut."""
    spans = [*launched("earlier", 2, 8, 14, 1), *launched("ours", 11, 18, 26, 2), *launched("later", 21, 30, 35, 3)]
    unlinked = Span("among earlier", 12, 13, "kernel", 1), Span("among ours", 22, 23, "kernel", 1)
    return build(*spans, *unlinked, Span("projected", 18, 35, "gpu_user_annotation", 1), lanes=LANES)


def test_a_cut_by_time_keeps_whole_the_work_that_ran_in_it(behind):
    result = cut(behind, 10, 20)
    assert times(result)[1:] == [("earlier", 8, 14), ("among earlier", 12, 13), ("ours", 18, 26), ("projected", 18, 20)]
    assert (result.meta.start_ns, result.meta.end_ns) == (8, 26)


def test_a_cut_by_launch_keeps_the_work_that_was_launched_in_it(behind):
    result = cut(behind, 10, 20, by_launch=True)
    assert sorted(times(result)) == [
        ("among ours", 22, 23),
        ("launch ours", 11, 12),
        ("ours", 18, 26),
        ("projected", 18, 26),
    ]
    assert (result.meta.start_ns, result.meta.end_ns) == (10, 26)


@settings(max_examples=60, deadline=None)
@given(st.lists(st.tuples(st.integers(0, 29), st.integers(0, 29), st.integers(0, 9), st.booleans())))
def test_cuts_by_launch_side_by_side_have_each_kernel_once(rows):
    pairs = [
        launched(f"k{i}", launch, start, start + length, i + 1) for i, (launch, start, length, _) in enumerate(rows)
    ]
    trace = build(*(span for pair, row in zip(pairs, rows, strict=True) for span in pair[row[3] :]), lanes=LANES)
    parts = (span for ns in (0, 10, 20) for span in times(cut(trace, ns, ns + 10, by_launch=True)))
    assert sorted(span for span in parts if span[0][0] == "k") == sorted(kernel[:3] for _, kernel in pairs)


def test_allocations_counters_and_gaps_are_cut_and_a_counter_starts_at_its_level():
    gaps = (Gap(0, 10, "before"), Gap(5, 25, "across"), Gap(15, None, "to the end"), Gap(20, 22, "after"))
    trace = build(allocations=[Allocation(ns, 8, 16) for ns in (9, 10, 19, 20)], lanes=LANES, end_ns=30, gaps=gaps)
    counters = np.array([(1, 0, 1), (2, 1, 2), (3, 0, 3), (15, 1, 4), (20, 0, 5)], COUNTER)
    result = cut(replace(trace, counters=counters), 10, 20)
    assert result.allocations["time_ns"].tolist() == [10, 19]
    assert result.counters.tolist() == [(10, 0, 3), (10, 1, 2), (15, 1, 4)]
    assert result.meta.gaps == (Gap(10, 20, "across"), Gap(15, None, "to the end"))


@pytest.mark.parametrize("by_launch", [False, True])
def test_a_cut_around_everything_changes_nothing(behind, by_launch):
    for trace in (behind, build()):
        assert content(cut(trace, -(2**70), 2**70, by_launch=by_launch)) == content(trace)
