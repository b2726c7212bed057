"""Fine-tunes a saved GPT-2 with the Trainer of transformers, which stands on accelerate."""

import repeatable
import torch
import transformers


def pad(rows):
    tokens = torch.nn.utils.rnn.pad_sequence(rows, batch_first=True)
    is_real = tokens != 0
    return {"input_ids": tokens, "attention_mask": is_real, "labels": tokens.where(is_real, -100)}


def main():
    config = transformers.GPT2Config(
        n_layer=4, n_head=4, n_embd=256, vocab_size=2048, bos_token_id=0, eos_token_id=0
    )
    transformers.GPT2LMHeadModel(config).save_pretrained("base")
    model = transformers.AutoModelForCausalLM.from_pretrained("base", device_map="auto")
    rows = [torch.arange(1, length) for length in torch.randint(16, 200, (96,)).tolist()]
    options = transformers.TrainingArguments(
        "tuned",
        max_steps=12,
        learning_rate=1e-3,
        bf16=True,
        gradient_accumulation_steps=2,
        gradient_checkpointing=True,
        torch_empty_cache_steps=4,
        logging_steps=1,
        save_steps=6,
        skip_memory_metrics=False,
        report_to=[],
    )
    trainer = transformers.Trainer(model, options, pad, rows[:80], rows[80:])
    trainer.train()
    losses = [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]
    assert losses[-1] < losses[0]
    return losses, trainer.evaluate()["eval_loss"], repeatable.digest(model.parameters())


if __name__ == "__main__":
    repeatable.run(main)
