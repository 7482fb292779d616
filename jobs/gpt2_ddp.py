"""Fine-tune distilgpt2 on a text with plain DDP. gpt2_team.py is the same job on a team.

    torchrun --nproc-per-node 4 jobs/gpt2_ddp.py TEXT

Each paragraph of the file TEXT is a sample. It needs the transformers package.
"""

import argparse
from pathlib import Path

import torch
from torch import Tensor, distributed, nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, DistributedSampler
from transformers import AutoModelForCausalLM, AutoTokenizer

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


def loss(model: nn.Module, batch: dict[str, Tensor]) -> Tensor:
    return model(**batch).loss


distributed.init_process_group("gloo")
rank = distributed.get_rank()
loader = DataLoader(texts, options.batch, sampler=DistributedSampler(texts), collate_fn=collate)
parallel = DistributedDataParallel(model)

for epoch in range(options.epochs):
    loader.sampler.set_epoch(epoch)
    for batch in loader:
        optimizer.zero_grad()
        (mean := loss(parallel, batch)).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        if rank == 0:
            print(f"loss {mean:.3f}", flush=True)

distributed.destroy_process_group()
if rank == 0:
    model.save_pretrained("tuned")
