"""Whole models at their published widths, with random weights and few layers, since the layers repeat."""

import torch
import transformers


def _model(kind, config, example, **sizes):
    return getattr(transformers, kind)(getattr(transformers, config)(**sizes)).eval(), example


def bert():
    return _model("BertModel", "BertConfig", torch.randint(30000, (8, 128)), num_hidden_layers=2)


def gpt2():
    return _model("GPT2LMHeadModel", "GPT2Config", torch.randint(50000, (2, 256)), n_layer=2, use_cache=False)


def llama_bf16():
    sizes = {"hidden_size": 2048, "intermediate_size": 5632, "num_key_value_heads": 4, "num_hidden_layers": 1}
    model, ids = _model("LlamaModel", "LlamaConfig", torch.randint(32000, (1, 256)), use_cache=False, **sizes)
    return model.bfloat16(), ids


def vit():
    return _model("ViTModel", "ViTConfig", torch.randn(2, 3, 224, 224), num_hidden_layers=2)


def resnet():
    return _model("ResNetModel", "ResNetConfig", torch.randn(4, 3, 224, 224), depths=[1, 1, 1, 1])


MODELS = {each.__name__: each for each in (bert, gpt2, llama_bf16, vit, resnet)}


class _Loss(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model.train()

    def forward(self, x):
        return self.model(x)[0].square().mean()


TRAINING = {f"train_{f.__name__}": lambda f=f: (_Loss((made := f())[0]), made[1]) for f in (vit, resnet)}
