"""Image classifiers of timm and torchvision."""

import torch

BATCH, PIXELS = 2, 224


def from_timm(name: str) -> tuple[torch.nn.Module, torch.Tensor]:
    import timm

    model = timm.create_model(name, pretrained=False)
    for path, weight in model.named_parameters():
        if path.endswith("weight") and not weight.any():  # a head or a residual branch, which would hide all before it
            torch.nn.init.normal_(weight, std=0.2)
    return _with_images(model)


def from_torchvision(name: str) -> tuple[torch.nn.Module, torch.Tensor]:
    import torchvision

    return _with_images(torchvision.models.get_model(name, weights=None))


def _with_images(model: torch.nn.Module) -> tuple[torch.nn.Module, torch.Tensor]:
    return model, torch.randn(BATCH, 3, PIXELS, PIXELS)
