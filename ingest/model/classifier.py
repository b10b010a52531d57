"""A Hugging Face text classifier, which gives texts the probability of one of its classes."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ingest.model.hub import fetch, fetch_model
from store.errors import UserError, unknown
from store.files import file_digest, json_digest, read_json

TOKENIZER_FILES = (
    *("tokenizer_config.json", "special_tokens_map.json", "vocab.txt", "vocab.json", "merges.txt"),
    *("spm.model", "sentencepiece.bpe.model", "spiece.model"),
)
BATCH_TEXTS = 32


@dataclass(frozen=True)
class Classifier:
    name: str
    """As MODEL:CLASS."""
    folder: Path
    index: int
    """That of the class among the model's outputs."""

    @classmethod
    def named(cls, typed: str) -> "Classifier":
        """From MODEL:CLASS, where the class may be in any case. It downloads the model."""
        model, _, wanted = typed.rpartition(":")
        if not (model and wanted):
            raise UserError(f"Name the judge and its class as MODEL:CLASS, not as {typed!r}.")
        model = str(Path(model).expanduser()) if model.startswith("~") else model
        if not (path := fetch(model, "config.json", *TOKENIZER_FILES) / "config.json").exists():
            raise UserError(f"The folder {model} lacks config.json, so it holds no classifier.")
        config = read_json(path)
        if not any("ForSequenceClassification" in own for own in config.get("architectures") or []):
            raise UserError(f"{model} is no text classifier. Name one that was fine-tuned as such.")
        labels = config.get("id2label") or {"0": "LABEL_0", "1": "LABEL_1"}
        found = [int(n) for n, label in labels.items() if label.casefold() == wanted.casefold()]
        if not found:
            raise unknown("class", wanted, labels.values())
        return cls(f"{model}:{labels[str(found[0])]}", fetch_model(model), found[0])

    @property
    def digest(self) -> str:
        files = sorted(path for path in self.folder.iterdir() if path.is_file())
        return json_digest([self.index, *(file_digest(path) for path in files)])

    def probabilities(self, texts: Sequence[str], device_names: str | None) -> np.ndarray:
        """[text]. A text that is longer than the classifier reads is cut into pieces that fit, and
        gets their mean, weighted by their lengths."""
        import torch
        from transformers import AutoModelForSequenceClassification, AutoTokenizer

        from ingest.model.device import download, find_device

        device, tokenizer = find_device(device_names), AutoTokenizer.from_pretrained(self.folder)
        model: Any = AutoModelForSequenceClassification.from_pretrained(
            self.folder, dtype=torch.float32
        )
        model = model.to(device).eval()
        # RoBERTa's kind has two more positions than it can read tokens.
        positions = getattr(model.config, "max_position_embeddings", 514)
        if positions % 64 == 2:
            positions -= 2
        limit = min(tokenizer.model_max_length, positions)
        pieces = tokenizer(
            [*texts], truncation=True, max_length=limit, return_overflowing_tokens=True
        )
        ids = pieces["input_ids"]
        order, parts = np.argsort([*map(len, ids)], kind="stable"), []
        for start in range(0, len(order), BATCH_TEXTS):
            chosen = {"input_ids": [ids[number] for number in order[start : start + BATCH_TEXTS]]}
            with torch.no_grad():
                logits = model(**tokenizer.pad(chosen, return_tensors="pt").to(device)).logits
            is_each_alone = model.config.problem_type == "multi_label_classification"
            has_one = logits.shape[1] == 1
            parts.append(logits.sigmoid() if is_each_alone or has_one else logits.softmax(1))
        scores = download([torch.cat(parts)[:, self.index]])[0].numpy()[np.argsort(order)]
        weights = (np.array([*map(len, ids)]) - tokenizer.num_special_tokens_to_add()).clip(1)
        owners = pieces["overflow_to_sample_mapping"]
        return np.bincount(owners, weights * scores) / np.bincount(owners, weights)
