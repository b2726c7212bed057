"""Generates with a static cache, for which transformers compiles the model into CUDA graphs."""

import repeatable
import torch
import transformers


def main():
    config = transformers.LlamaConfig(
        num_hidden_layers=2,
        hidden_size=256,
        intermediate_size=512,
        num_attention_heads=4,
        vocab_size=2048,
        eos_token_id=None,
    )
    model = transformers.LlamaForCausalLM(config).cuda().eval()
    results = []
    for length in (24, 9, 16):
        prompts = torch.randint(config.vocab_size, (2, length)).cuda()
        output = model.generate(
            prompts,
            attention_mask=torch.ones_like(prompts),
            max_new_tokens=20,
            cache_implementation="static",
            compile_config=transformers.CompileConfig(mode="reduce-overhead"),
            return_dict_in_generate=True,
            output_logits=True,
        )
        results.append((output.sequences.tolist(), repeatable.digest(output.logits)))
    pools = {tuple(segment["segment_pool_id"]) for segment in torch.cuda.memory_snapshot()}
    assert pools - {(0, 0)}, "no CUDA graph was recorded"
    return results


if __name__ == "__main__":
    repeatable.run(main)
