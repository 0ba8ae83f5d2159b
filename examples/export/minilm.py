"""Export a sentence encoder, link it into `embed.c`, and compare its embedding with eager PyTorch's.

    python examples/export/minilm.py FOLDER

The weights (90 MB) are downloaded from Hugging Face on the first run. It needs a C compiler with OpenMP.
"""

import subprocess
import sys
from pathlib import Path

import torch
import torch.nn.functional as F
from transformers import AutoModel, AutoTokenizer

import toroid

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
TOKENS = 32


class Encoder(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, ids, mask):
        visible = mask[:, None, None, :].bool()
        tokens = self.model(input_ids=ids, attention_mask=visible).last_hidden_state
        weights = mask.unsqueeze(-1).to(tokens.dtype)
        return F.normalize((tokens * weights).sum(1) / weights.sum(1), dim=1)


def embedding_from_c(encoder, ids, folder):
    examples = [torch.ones(1, TOKENS, dtype=torch.int64) for _ in range(2)]
    toroid.compile(toroid.from_torch(encoder, examples), freeze=True, fallback="error").export(folder / "minilm")
    source = Path(__file__).with_name("embed.c")
    subprocess.run(["cc", "-fopenmp", "-I.", source, "minilm.o", "-lm", "-o", "embed"], cwd=folder, check=True)
    printed = subprocess.check_output(["./embed", *map(str, ids)], cwd=folder, env={})
    return torch.tensor(list(map(float, printed.split())))


@torch.no_grad()
def main(folder):
    folder.mkdir(parents=True, exist_ok=True)
    ids = AutoTokenizer.from_pretrained(MODEL)(
        "This sentence is embedded with no Python.", return_tensors="pt"
    ).input_ids
    encoder = Encoder(AutoModel.from_pretrained(MODEL)).eval()
    difference = (embedding_from_c(encoder, ids[0].tolist(), folder) - encoder(ids, torch.ones_like(ids))).abs().max()
    print(f"largest difference from eager's embedding: {difference:.1e}")
    return 0 if difference < 1e-5 else 1


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])) if len(sys.argv) == 2 else __doc__)
