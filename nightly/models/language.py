"""Models of the transformers library."""

import torch
import transformers

BATCH, TOKENS = 3, 16


def from_config(architecture: str, **settings: object) -> tuple[torch.nn.Module, dict[str, torch.Tensor]]:
    kind = getattr(transformers, architecture)
    config = kind.config_class(use_cache=False, **settings)
    names = ["input_ids", *(["decoder_input_ids"] if config.is_encoder_decoder else [])]
    return kind(config), {name: torch.randint(config.vocab_size, (BATCH, TOKENS)) for name in names}
