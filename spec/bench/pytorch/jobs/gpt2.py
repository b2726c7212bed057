"""Trains GPT-2 on batches of 8 sequences of 768 tokens."""

import torch
from transformers import GPT2Config, GPT2LMHeadModel

from .stepping import Training


class Job(Training):
    def create(self):
        config = GPT2Config(use_cache=False, attn_pdrop=0.0, embd_pdrop=0.0, resid_pdrop=0.0)
        model = GPT2LMHeadModel(config)
        return model, torch.optim.AdamW(model.parameters(), lr=1e-4, fused=True)

    def loss(self):
        tokens = torch.randint(50257, (8, 768), device="cuda", generator=self.random)
        return self.forward(tokens, labels=tokens).loss
