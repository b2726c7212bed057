"""Trains under both generations of FSDP, on one rank over NCCL."""

from pathlib import Path

import repeatable
import torch
from torch import distributed, nn
from torch.distributed import fsdp


def build():
    return nn.Sequential(
        *(nn.Sequential(nn.Linear(512, 2048), nn.GELU(), nn.Linear(2048, 512)) for _ in range(4))
    ).cuda()


def with_wrapper(model):
    for index, block in enumerate(model):
        model[index] = with_mixed_precision(block)
    return with_mixed_precision(model)


def with_mixed_precision(module):
    precision = fsdp.MixedPrecision(param_dtype=torch.bfloat16)
    return fsdp.FullyShardedDataParallel(module, mixed_precision=precision)


def with_fully_shard(model):
    for module in (*model, model):
        fsdp.fully_shard(module, mp_policy=fsdp.MixedPrecisionPolicy(param_dtype=torch.bfloat16))
    return model


def train(model):
    optimizer, losses = torch.optim.AdamW(model.parameters(), lr=1e-4), []
    for rows in torch.randint(64, 1024, (12,)).tolist():
        loss = (model(torch.randn(rows, 512, device="cuda")).float() - 1).square().mean()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        distributed.all_reduce(loss := loss.detach())
        losses.append(loss)
    assert losses[-1] < losses[0]
    return torch.stack(losses).tolist()


def main():
    torch.cuda.set_device(0)
    distributed.init_process_group("nccl", Path("store").resolve().as_uri(), rank=0, world_size=1)
    results = [train(shard(build())) for shard in (with_wrapper, with_fully_shard)]
    distributed.destroy_process_group()
    return results


if __name__ == "__main__":
    repeatable.run(main)
