"""Generates with a Llama of 8 layers. Under a static cache transformers compiles it by itself."""

import torch
from transformers import CompileConfig, LlamaConfig, LlamaForCausalLM, StaticCache

from .stepping import Stepping

PROMPT_LENGTH = 32


class Job(Stepping):
    steps_in_round = 1
    units_in_step = 24  # tokens

    def build(self):
        config = LlamaConfig(
            num_hidden_layers=8,
            hidden_size=2048,
            intermediate_size=5632,
            num_attention_heads=32,
            num_key_value_heads=4,
            eos_token_id=None,
        )
        self.model, self.options = LlamaForCausalLM(config).bfloat16().eval(), {}
        if self.is_graphed:
            self.options = {
                "past_key_values": StaticCache(config, PROMPT_LENGTH + self.units_in_step),
                "compile_config": CompileConfig(mode="reduce-overhead"),
            }

    def step(self):
        if self.is_graphed:
            self.options["past_key_values"].reset()
        prompt = torch.randint(32000, (1, PROMPT_LENGTH), device="cuda", generator=self.random)
        mask, count = torch.ones_like(prompt), self.units_in_step
        return self.model.generate(
            prompt, attention_mask=mask, max_new_tokens=count, **self.options
        )
