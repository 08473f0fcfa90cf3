"""Pseudo-log-likelihoods by a batched loop over transformers. `tuning` is as the Trainer's."""

import numpy as np
import torch
from transformers import AutoModelForMaskedLM, AutoTokenizer

from benchmarks import worker
from benchmarks.files import read_json
from benchmarks.worker import Figures
from bert_jax.process import keep_freed_memory


def score(model: str, texts: str, seconds: float, tuning: list[str], batch: int) -> Figures:
    """Each text's mean for a token. With "masked only" in `tuning`, the decoder skips the other positions."""
    if "allocator" in tuning:
        keep_freed_memory()
    tokenizer, module = AutoTokenizer.from_pretrained(model), AutoModelForMaskedLM.from_pretrained(model)
    module.to(torch.bfloat16 if "bf16" in tuning else torch.float32)

    @torch.inference_mode()
    def work(texts: list[str]) -> np.ndarray:
        encoded, copies = tokenizer(texts), []
        for number, ids in enumerate(encoded["input_ids"]):
            words = encoded.word_ids(number)
            for at in range(1, len(ids) - 1):
                hidden = words[at:].count(words[at])
                masked = ids[:at] + [tokenizer.mask_token_id] * hidden + ids[at + hidden :]
                copies.append((masked, at, ids[at], number))
        copies.sort(key=lambda copy: len(copy[0]))
        totals = np.zeros(len(texts))
        for first in range(0, len(copies), batch):
            rows, places, targets, owners = map(list, zip(*copies[first : first + batch], strict=True))
            padded = torch.tensor(
                [row + [tokenizer.pad_token_id] * (len(rows[-1]) - len(row)) for row in rows]
            )
            inputs, each = (padded, padded != tokenizer.pad_token_id), torch.arange(len(rows))
            if "masked only" in tuning:
                logits = module.cls(module.bert(*inputs).last_hidden_state[each, places])
            else:
                logits = module(*inputs).logits[each, places]
            np.add.at(totals, owners, logits.float().log_softmax(-1)[each, targets].numpy())
        return totals / [len(ids) - 2 for ids in encoded["input_ids"]]

    return worker.text_figures(work, read_json(texts), seconds, singly=False)
