"""Write the corpus: real architectures at small widths, with their weights as frozen arguments.

python examples/corpus/make.py
"""

from pathlib import Path

import torch
import transformers

import toroid
from toroid.extend import Entry

TRANSFORMER = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 64}
TOKENS = torch.ones(2, 12, dtype=torch.int64)
MODELS = {
    "bert": ("Bert", {**TRANSFORMER, "vocab_size": 100}, TOKENS),
    "llama": ("Llama", {**TRANSFORMER, "vocab_size": 100, "num_key_value_heads": 1, "use_cache": False}, TOKENS),
    "resnet": (
        "ResNet",
        {"layer_type": "basic", "depths": [1, 1], "hidden_sizes": [16, 32], "embedding_size": 16},
        torch.ones(1, 3, 32, 32),
    ),
}


def imported(family, sizes, example):
    model = getattr(transformers, f"{family}Model")(getattr(transformers, f"{family}Config")(**sizes)).eval()
    weights = {name: x for name, x in model.state_dict().items() if x.is_floating_point()}
    module = toroid.from_torch(lambda x, w: torch.func.functional_call(model, w, x)[0], (example, weights))
    Entry(module).freeze(range(1, len(weights) + 1))
    return module


if __name__ == "__main__":
    for name, (family, sizes, example) in MODELS.items():
        heading = f"// {family}Model of the transformers library, imported by make.py.\n"
        Path(__file__).with_name(f"{name}.mlir").write_text(f"{heading}{imported(family, sizes, example)!s}\n")
