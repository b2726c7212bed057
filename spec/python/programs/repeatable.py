"""The start and the end of each program here. Its outcome goes to the working directory."""

import hashlib
import json
from pathlib import Path

import torch


def digest(tensors):
    """Differs if one bit does."""
    summary = hashlib.sha256()
    for tensor in tensors:
        assert tensor.isfinite().all()
        summary.update(tensor.detach().cpu().flatten().view(torch.uint8).numpy())
    return summary.hexdigest()


def run(program):
    torch.use_deterministic_algorithms(True)
    torch.manual_seed(0)
    outcome = {
        "results": program(),
        "backend": torch.cuda.get_allocator_backend(),
        "peak_bytes": torch.cuda.max_memory_allocated(),
    }
    Path("outcome.json").write_text(json.dumps(outcome))
