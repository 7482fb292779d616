"""Fine-tune distilgpt2 on a text on a team. gpt2_ddp.py is the same job with plain DDP.

    mpiexec -n 4 python jobs/gpt2_team.py TEXT

Each paragraph of the file TEXT is a sample. It needs the transformers package.
"""

import argparse
from pathlib import Path

import torch
from torch import Tensor, nn
from transformers import AutoModelForCausalLM, AutoTokenizer

import codedla
from codedla.torch import Batches, CodedBackward, Loss

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("text", type=Path)
parser.add_argument(
    "--model", default="distilbert/distilgpt2", help="a name on the hub, or a folder"
)
parser.add_argument("--epochs", type=int, default=3)
parser.add_argument("--batch", type=int, default=8, help="paragraphs for each rank")
parser.add_argument("--length", type=int, default=128, help="the most tokens of a paragraph")
options = parser.parse_args()

tokenizer = AutoTokenizer.from_pretrained(options.model)
tokenizer.pad_token = tokenizer.eos_token
model = AutoModelForCausalLM.from_pretrained(options.model).train()
optimizer = torch.optim.AdamW(model.parameters(), 5e-5)
texts = [text for text in options.text.read_text("utf-8").split("\n\n") if len(text.split()) > 1]


def collate(texts: list[str]) -> dict[str, Tensor]:
    batch = tokenizer(
        texts, padding=True, truncation=True, max_length=options.length, return_tensors="pt"
    )
    return {**batch, "labels": batch.input_ids.masked_fill(batch.attention_mask == 0, -100)}


def loss(model: nn.Module, step: int, batch: dict[str, Tensor]) -> Loss:
    tokens = (batch["labels"][:, 1:] != -100).sum()
    return Loss(model(**batch).loss * tokens, tokens)


team = codedla.Team()
rank = team.rank
loader = Batches(texts, options.batch * team.size, shuffle=True, collate_fn=collate)
parallel = CodedBackward(team, model, loss, loader)

for step in team.steps(options.epochs * len(loader), state=[model, optimizer]):
    optimizer.zero_grad()
    mean = parallel.backward(step)
    nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
    if rank == 0:
        print(f"loss {mean:.3f}", flush=True)

team.close()
if rank == 0:
    model.save_pretrained("tuned")
