"""Image classifiers of timm and torchvision."""

import torch

BATCH, PIXELS = 2, 224


def from_timm(name: str) -> tuple[torch.nn.Module, torch.Tensor]:
    import timm

    return _with_images(timm.create_model(name, pretrained=False))


def from_torchvision(name: str) -> tuple[torch.nn.Module, torch.Tensor]:
    import torchvision

    return _with_images(torchvision.models.get_model(name, weights=None))


def _with_images(model: torch.nn.Module) -> tuple[torch.nn.Module, torch.Tensor]:
    return model, torch.randn(BATCH, 3, PIXELS, PIXELS)
