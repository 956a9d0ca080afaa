import pytest
from builders import Span, build, label
from loops import US, USUAL, diff, loop


def test_a_call_that_outlasts_its_callers_by_a_rounding_is_counted_once():
    def nested(over_ns):
        spans = []
        for step in range(1, 6):
            at = step * 1000 * US
            spans += [
                label(f"ProfilerStep#{step}", at, at + 1000 * US),
                Span("aten::linear", at, at + 900 * US),
                Span("aten::matmul", at + 20 * US, at + 900 * US),
                Span("aten::mm", at + 50 * US, at + 900 * US + over_ns),
            ]
        return build(*spans)

    found = diff(nested(0), nested(US))
    assert (found.verdict, found.new.step_ns) == ("unchanged", 1000 * US)
    assert {change.name: change.added_ns for change in found.changes} == {"aten::mm": US, "(outside ops)": -US}


@pytest.mark.parametrize(
    ("steps", "with_call", "shown"),
    [(20, (3, 5, 7, 9), [(2, 4)]), (20, (3,), [(2, 1)]), (20, (3, 5), []), (25, (3, 5, 23), [])],
)
def test_a_rare_call_is_a_changed_count_unless_the_further_steps_explain_it(steps, with_call, shown):
    def calling_in(some, steps):
        return loop(lambda step: USUAL | {"aten::item": 1} if step in some else USUAL, steps)

    found = diff(calling_in((3, 5), 19), calling_in(with_call, steps))
    assert [(count.base.total, count.new.total) for count in found.counts] == shown


def test_the_step_in_which_ddp_regroups_is_left_out_however_fast_it_was():
    def job(broadcast_us):
        usual = {"DistributedDataParallel.forward": 10, **USUAL}
        return loop(lambda step: usual | {"c10d::broadcast_": broadcast_us} if step == 1 else usual, first=0)

    found = diff(job(5000), job(50))
    assert (found.counts, found.base.steps, found.new.steps) == ([], 8, 8)


def test_steps_that_were_inferred_get_one_note_for_both_sides():
    def unmarked(calls):
        return build(*(Span("aten::mm", call * 100 * US, (call * 100 + 90) * US) for call in range(calls)))

    (note,) = diff(unmarked(15), unmarked(30)).notes
    assert note.startswith("BASE and NEW: No steps are marked, so repeats of aten::mm stand in")


def test_an_inductor_template_keeps_its_name_when_its_graph_is_renumbered():
    base, new = (loop({**USUAL, f"graph_{graph}_gemm_m192n48k512_kernel": 90}) for graph in (0, 1))
    assert diff(base, new).counts == []
