"""A recurrent network. It has no LSTM, which fails under autocast, eagerly too, on a CPU without bfloat16."""

import torch
from torch import nn

BATCH, TOKENS, WORDS, WIDTH, TAGS = 6, 32, 10_000, 256, 48


class Tagger(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embedding = nn.Embedding(WORDS, WIDTH)
        self.gru = nn.GRU(WIDTH, WIDTH, num_layers=2, batch_first=True, bidirectional=True)
        self.head = nn.Sequential(nn.LayerNorm(2 * WIDTH), nn.Linear(2 * WIDTH, TAGS))

    def forward(self, words: torch.Tensor) -> torch.Tensor:
        logits: torch.Tensor = self.head(self._recur(self.embedding(words)))
        return logits

    def _recur(self, vectors: torch.Tensor) -> torch.Tensor:
        """Dynamo gives up any function that touches a GRU. As this is one of its own, the rest is compiled."""
        states: torch.Tensor = self.gru(vectors)[0]
        return states


def gru_tagger() -> tuple[nn.Module, torch.Tensor]:
    return Tagger(), torch.randint(WORDS, (BATCH, TOKENS))
