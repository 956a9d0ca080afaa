"""The job that `diff` is tried on: a small transformer in training, in which one op can be given more work."""

import statistics
import time
from collections.abc import Callable
from pathlib import Path

import torch
import torch._dynamo  # an optimizer imports it, which takes longer than a recording does
from torch import Tensor, nn

import kinetrace

STEPS = 40
_WIDTH, _LENGTH, _BATCH, _WORDS = 64, 24, 8, 32
_FEW_ROWS = 8
_WEIGHT = torch.ones(_WIDTH, _WIDTH)

# Each is called once a step in every recording. The model itself spends much time in the first two, and some in the
# next two. A slowdown gives one of them more rows, so no count changes, and no shapes are recorded to give it away.
PLANTS: dict[str, Callable[[Tensor], object]] = {
    "aten::mm": lambda rows: torch.mm(rows, _WEIGHT),
    "aten::addmm": lambda rows: torch.addmm(_WEIGHT[0], rows, _WEIGHT),
    "aten::native_layer_norm": lambda rows: torch.native_layer_norm(rows, [_WIDTH], None, None, 1e-5),
    "aten::_log_softmax": lambda rows: torch.log_softmax(rows, 1),
    "aten::cumsum": lambda rows: torch.cumsum(rows, 1),
}


class _Job:
    def __init__(self, more_rows: dict[str, int]) -> None:
        torch.set_num_threads(1)
        torch.manual_seed(0)
        layer = nn.TransformerEncoderLayer(_WIDTH, 4, 4 * _WIDTH, dropout=0, batch_first=True)
        self._model = nn.Sequential(
            nn.Embedding(_WORDS, _WIDTH), nn.TransformerEncoder(layer, 2), nn.Linear(_WIDTH, _WORDS)
        )
        self._optimizer = torch.optim.AdamW(self._model.parameters())
        self._tokens = torch.randint(_WORDS, (_BATCH, _LENGTH))
        self._rows = {op: torch.rand(_FEW_ROWS + more_rows.get(op, 0), _WIDTH) for op in PLANTS}

    def step(self) -> None:
        self._optimizer.zero_grad()
        logits = self._model(self._tokens)
        for op, call in PLANTS.items():
            call(self._rows[op])
        nn.functional.cross_entropy(logits.flatten(0, 1), self._tokens.flip(1).flatten()).backward()
        self._optimizer.step()


def record(folder: Path, more_rows: dict[str, int]) -> None:
    job = _Job(more_rows)
    with kinetrace.profile(output=folder):
        for _ in range(STEPS):
            job.step()


def calibrate(op: str, share: float) -> tuple[int, float]:
    """The rows that add this share to a recorded step, and the share that they were then seen to add."""
    rows = 4000
    with kinetrace.profile():
        for _ in range(3):
            rows = round(rows * min(max(share / max(_added_share(op, rows), 1e-3), 0.25), 4))
        return rows, _added_share(op, rows)


def _added_share(op: str, rows: int) -> float:
    """The two jobs take turns, and CPU time counts, so that the machine's drift hits both alike."""
    plain, planted = _Job({}), _Job({op: rows})
    return statistics.median(_cpu_ns(planted) / _cpu_ns(plain) - 1 for _ in range(STEPS))


def _cpu_ns(job: _Job) -> int:
    start_ns = time.thread_time_ns()
    job.step()
    return time.thread_time_ns() - start_ns
