"""Judges a compiled model's outputs: they may stray from float64's a few times as far as eager's do."""

import dataclasses
import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import torch

Outputs = dict[str, torch.Tensor]  # by a path, such as `output['logits'][0]`

_TIMES_EAGER = 3  # as PyTorch's own check allows in half precision


class Deviation(NamedTuple):
    error: float
    eager_error: float
    problem: str  # empty if there is none


def tensors(value: object, path: str = "output") -> Iterator[tuple[str, torch.Tensor]]:
    if isinstance(value, torch.Tensor):
        yield path, value
    elif isinstance(value, int | float):
        yield path, torch.tensor(value)
    elif isinstance(value, Mapping):
        for key, item in value.items():
            yield from tensors(item, f"{path}[{key!r}]")
    elif isinstance(value, list | tuple):
        for index, item in enumerate(value):
            yield from tensors(item, f"{path}[{index}]")
    elif dataclasses.is_dataclass(value):
        for field in dataclasses.fields(value):
            yield from tensors(getattr(value, field.name), f"{path}.{field.name}")


def has_values(outputs: Outputs) -> bool:
    """Without any, every comparison would pass."""
    return any(tensor.isfinite().any() for tensor in outputs.values())


def compare(actual: Outputs, eager: Outputs, exact: Outputs, tolerance: float) -> Deviation:
    """Of the output that is nearest to its limit, or furthest past it."""
    for path in sorted(actual.keys() ^ eager.keys()):
        return Deviation(math.inf, 0, f"{path} is {'missing' if path in eager else 'not among those of eager'}")
    deviations = [_one(path, actual[path], eager[path], exact.get(path), tolerance) for path in eager]
    return max(deviations, key=lambda one: (bool(one.problem), one.error / (_limit(one.eager_error, tolerance) or 1)))


def _one(path: str, actual: torch.Tensor, eager: torch.Tensor, exact: torch.Tensor | None, slack: float) -> Deviation:
    if (actual.shape, actual.dtype) != (eager.shape, eager.dtype):
        return Deviation(math.inf, 0, f"{path} is {_kind(actual)}, and in eager {_kind(eager)}")
    if not (eager.is_floating_point() or eager.is_complex()):
        wrong = int((actual != eager).sum())
        problem = f"{path} differs in {wrong:,} of {eager.numel():,} elements" if wrong else ""
        return Deviation(wrong / max(eager.numel(), 1), 0, problem)
    if exact is None or exact.shape != eager.shape:
        exact = eager
    actual, eager, exact = (
        one.to(torch.cdouble if eager.is_complex() else torch.double) for one in (actual, eager, exact)
    )
    finite = eager.isfinite()
    agrees = actual.isclose(eager, equal_nan=True) | (actual.isfinite() & (finite | exact.isfinite()))
    if wrong := int((~agrees).sum()):
        return Deviation(math.inf, 0, f"{path} and eager's disagree about {wrong:,} NaN or infinite elements")
    actual, eager, exact = actual[finite], eager[finite], exact.where(exact.isfinite(), eager)[finite]
    # Relative, since a randomly initialised network may have outputs so small that any fixed bound would pass them.
    scale = float(exact.norm()) or 1
    error, eager_error = float((actual - exact).norm()) / scale, float((eager - exact).norm()) / scale
    problem = f"{path} has a relative error of {error:.2g}, and in eager of {eager_error:.2g}"
    return Deviation(error, eager_error, "" if error <= _limit(eager_error, slack) else problem)


def _limit(eager_error: float, tolerance: float) -> float:
    return _TIMES_EAGER * eager_error + tolerance


def _kind(tensor: torch.Tensor) -> str:
    return f"{str(tensor.dtype).removeprefix('torch.')}{list(tensor.shape)}"
