"""A model with its inputs, run as a configuration says."""

import copy
import random
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pkgutil import resolve_name
from typing import Any

import numpy as np
import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from kinetrace.errors import OptionError
from kinetrace.gate.bench import accuracy
from kinetrace.gate.bench.suite import Configuration, Model

UNCOMPILED = "none"


@dataclass(frozen=True)
class Subject:
    module: torch.nn.Module
    forward: Callable[..., object]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    configuration: Configuration
    autocast: str | None

    @classmethod
    def make(cls, model: Model, configuration: Configuration) -> "Subject":
        _seed()
        made = resolve_name(model.factory)(**model.args)
        if not (isinstance(made, tuple | list) and len(made) == 2 and isinstance(made[0], torch.nn.Module)):
            raise OptionError(f"{model.factory} returned a {type(made).__name__}. It must return (module, inputs).")
        module, inputs = made
        args = () if isinstance(inputs, Mapping) else tuple(inputs) if isinstance(inputs, tuple | list) else (inputs,)
        kwargs = dict(inputs) if isinstance(inputs, Mapping) else {}
        module.to(configuration.device).train(configuration.training)
        subject = cls(module, module, args, kwargs, configuration, configuration.autocast)
        return subject._with_inputs(lambda tensor: tensor.to(configuration.device))

    def copy(self) -> "Subject":
        """A step may change buffers and inputs, and freezing takes the weights away."""
        module = copy.deepcopy(self.module)
        return replace(self, module=module, forward=module)._with_inputs(torch.clone)

    def without_autocast(self) -> "Subject":
        return replace(self.copy(), autocast=None)

    def in_float64(self) -> "Subject":
        subject = self.without_autocast()
        subject.module.double()
        return subject._with_inputs(lambda tensor: tensor.double() if tensor.is_floating_point() else tensor)

    def compiled(self) -> "Subject":
        configuration = self.configuration
        if configuration.backend == UNCOMPILED:
            return self
        if configuration.dynamic_batch:
            self._mark_batch()
        return replace(self, forward=torch.compile(self.module, backend=configuration.backend, mode=configuration.mode))

    def step(self) -> object:
        device, is_training = torch.device(self.configuration.device), self.configuration.training
        dtype = getattr(torch, self.autocast) if self.autocast else None
        with torch.set_grad_enabled(is_training), torch.autocast(device.type, dtype, enabled=dtype is not None):
            output = self.forward(*self.args, **self.kwargs)
        if is_training:
            self.module.zero_grad()
            _loss(output).backward()
        if device.type != "cpu":
            torch.accelerator.synchronize(device)
        return output

    def outputs(self) -> accuracy.Outputs:
        """Of one step, with the gradients if it trains."""
        _seed()
        found = dict(accuracy.tensors(self.step()))
        gradients = [weight.grad.to_dense().flatten() for weight in self.module.parameters() if weight.grad is not None]
        if self.configuration.training and gradients:
            # Together, since one that should be zero, as that of a bias before a norm, is all rounding error.
            found["the gradient"] = torch.cat(gradients)
        return {path: tensor.detach().to_dense().to("cpu", copy=True) for path, tensor in found.items()}

    def _with_inputs(self, convert: Callable[[torch.Tensor], torch.Tensor]) -> "Subject":
        args, kwargs = tree_map_only(torch.Tensor, lambda one: convert(one.detach()), (self.args, self.kwargs))
        return replace(self, args=args, kwargs=kwargs)

    def _mark_batch(self) -> None:
        """Dynamo then raises if it has to specialise on the batch's size."""
        inputs = [one for one in tree_leaves((self.args, self.kwargs)) if isinstance(one, torch.Tensor) and one.dim()]
        if not inputs or len(inputs[0]) < 2:
            raise OptionError("dynamic_batch needs a first input whose first dimension, the batch, is 2 or more.")
        for tensor in inputs:
            if len(tensor) == len(inputs[0]):
                torch._dynamo.mark_dynamic(tensor, 0)


def _loss(output: object) -> torch.Tensor:
    parts = [tensor for _, tensor in accuracy.tensors(output) if tensor.requires_grad]
    if not parts:
        raise OptionError("no output needs a gradient, so there is nothing to train.")
    return torch.stack([part.to(torch.promote_types(part.dtype, torch.float)).square().mean() for part in parts]).sum()


def _seed() -> None:
    random.seed(0)
    np.random.seed(0)
    torch.manual_seed(0)
