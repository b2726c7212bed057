"""Data-parallel training in which each rank loads the policy and writes its own trace.

torchrun --nproc-per-node 2 examples/train.py
"""

import os
from pathlib import Path

import torch
import torch.distributed as dist

import cumr

policy = cumr.torch.install(
    Path(__file__).with_name("training.lua"), settings={"limit": "25%", "trace": "trace-{rank}.csv"}
)
torch.cuda.set_device(policy.device)  # that of LOCAL_RANK

shares_a_gpu = int(os.environ["LOCAL_WORLD_SIZE"]) > torch.cuda.device_count()
dist.init_process_group("gloo" if shares_a_gpu else "nccl")  # NCCL needs a GPU for each rank
torch.manual_seed(dist.get_rank())

with cumr.tag("model"):
    layers = torch.nn.Linear(256, 1024), torch.nn.ReLU(), torch.nn.Linear(1024, 1)
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Sequential(*layers).cuda())
optimizer = torch.optim.Adam(model.parameters())

losses = []
for _ in range(50):
    with cumr.tag("step"):
        inputs = torch.randn(512, 256, device="cuda")
        loss = torch.nn.functional.mse_loss(model(inputs), inputs.sum(1, keepdim=True))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    losses.append(loss.item())

peak = policy.stats().by_tag["step"].peak_bytes
report = f"rank {dist.get_rank()}: loss {losses[0]:.1f} -> {losses[-1]:.1f}, peak {peak} bytes\n"
print(report, end="")  # in one write, as the ranks share their output
dist.destroy_process_group()
