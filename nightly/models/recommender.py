"""A recommender in the form of DLRM (Naumov et al., 2019)."""

from itertools import pairwise

import torch
from torch import nn

BATCH, DENSE, TABLES, ROWS, LOOKUPS, WIDTH = 96, 13, 8, 100_000, 20, 64


class Dlrm(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.tables = nn.ModuleList(nn.EmbeddingBag(ROWS, WIDTH) for _ in range(TABLES))
        self.bottom = _layers(DENSE, 512, 256, WIDTH)
        self.pairs = nn.Buffer(torch.tril_indices(TABLES + 1, TABLES + 1, offset=-1))
        self.top = _layers(WIDTH + self.pairs.shape[1], 512, 256, 1)

    def forward(self, dense: torch.Tensor, ids: torch.Tensor) -> torch.Tensor:
        dense = self.bottom(dense).relu()
        features = torch.stack([dense, *(table(ids[:, index]) for index, table in enumerate(self.tables))], dim=1)
        interactions = (features @ features.mT)[:, self.pairs[0], self.pairs[1]]
        logits: torch.Tensor = self.top(torch.cat([dense, interactions], dim=1))
        return logits


def dlrm() -> tuple[nn.Module, tuple[torch.Tensor, torch.Tensor]]:
    return Dlrm(), (torch.randn(BATCH, DENSE), torch.randint(ROWS, (BATCH, TABLES, LOOKUPS)))


def _layers(*widths: int) -> nn.Sequential:
    layers = [layer for sizes in pairwise(widths) for layer in (nn.Linear(sizes[0], sizes[1]), nn.ReLU())]
    return nn.Sequential(*layers[:-1])
