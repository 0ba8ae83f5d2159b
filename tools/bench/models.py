"""The suites `models` and `training`: published widths, random weights, and few layers, since the layers repeat."""

from __future__ import annotations

import importlib
from functools import partial
from typing import Any

import torch

from toroid.tools.bench.subjects import Example, Factory


def _model(kind: str, config: str, example: torch.Tensor, **sizes: Any) -> Example:
    transformers = importlib.import_module("transformers")  # the other suite does without it
    return getattr(transformers, kind)(getattr(transformers, config)(**sizes)).eval(), example


def bert() -> Example:
    return _model("BertModel", "BertConfig", torch.randint(30000, (8, 128)), num_hidden_layers=2)


def gpt2() -> Example:
    return _model("GPT2LMHeadModel", "GPT2Config", torch.randint(50000, (2, 256)), n_layer=2, use_cache=False)


def llama_bf16() -> Example:
    sizes = {"hidden_size": 2048, "intermediate_size": 5632, "num_key_value_heads": 4, "num_hidden_layers": 1}
    model, ids = _model("LlamaModel", "LlamaConfig", torch.randint(32000, (1, 256)), use_cache=False, **sizes)
    return model.bfloat16(), ids


def vit() -> Example:
    return _model("ViTModel", "ViTConfig", torch.randn(2, 3, 224, 224), num_hidden_layers=2)


def resnet() -> Example:
    return _model("ResNetModel", "ResNetConfig", torch.randn(4, 3, 224, 224), depths=[1, 1, 1, 1])


MODELS = {each.__name__: each for each in (bert, gpt2, llama_bf16, vit, resnet)}


class _Loss(torch.nn.Module):
    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model.train()

    def forward(self, x: torch.Tensor) -> Any:
        return self.model(x)[0].square().mean()


def _trained(factory: Factory) -> Example:
    model, example = factory()
    return _Loss(model), example


TRAINING = {f"train_{each.__name__}": partial(_trained, each) for each in (vit, resnet)}
