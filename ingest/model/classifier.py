"""A Hugging Face text classifier or reward model, which scores texts as its own pipeline does."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np

from ingest.model.adapter_files import classes_of, vocabulary_of, without_adapter
from ingest.model.hub import TOKENIZER_FILES, fetch, fetch_adapter, fetch_model
from store.errors import UserError, unknown
from store.files import file_digest, json_digest, read_json

_FILES = (
    *(*TOKENIZER_FILES, "vocab.txt", "vocab.json", "merges.txt"),
    *("spm.model", "sentencepiece.bpe.model", "spiece.model"),
)
BATCH_TEXTS = 32


@dataclass(frozen=True)
class Classifier:
    name: str
    """As MODEL:CLASS, or as MODEL if it has only one output."""
    folder: Path
    """It has the weights, which are those of the base model if there is an adapter."""
    adapter: Path | None
    outputs: int
    index: int
    """That of the class among the model's outputs."""

    @classmethod
    def named(cls, typed: str) -> "Classifier":
        """From MODEL:CLASS, where the class may be in any case. It downloads the model."""
        model, _, wanted = typed.rpartition(":") if ":" in typed else (typed, "", "")
        model = str(Path(model).expanduser()) if model.startswith("~") else model
        if not (path := fetch(model, "config.json", *_FILES) / "config.json").exists():
            raise UserError(f"The folder {model} lacks config.json, so it holds no classifier.")
        config, adapter = read_json(path), fetch_adapter(model)
        outputs = classes_of(adapter) if adapter else None
        architectures = config.get("architectures") or []
        if not (
            outputs
            or any("ForSequenceClassification" in architecture for architecture in architectures)
        ):
            raise UserError(f"{model} is no text classifier. Name one that was fine-tuned as such.")
        labels = {int(n): label for n, label in (config.get("id2label") or {}).items()}
        if not labels or len(labels) != (outputs or len(labels)):
            labels = {n: f"LABEL_{n}" for n in range(outputs or config.get("num_labels", 2))}
        if not wanted and len(labels) == 1:
            return cls(model, fetch_model(model), adapter, 1, 0)
        if not wanted:
            classes = ", ".join(labels.values())
            raise UserError(f"Name the judge as MODEL:CLASS. The classes of {model} are {classes}.")
        found = [n for n, label in labels.items() if label.casefold() == wanted.casefold()]
        if not found:
            raise unknown("class", wanted, labels.values())
        return cls(
            f"{model}:{labels[found[0]]}", fetch_model(model), adapter, len(labels), found[0]
        )

    @property
    def digest(self) -> str:
        folders = filter(None, dict.fromkeys((self.folder, self.adapter)))
        files = [path for folder in folders for path in sorted(folder.iterdir()) if path.is_file()]
        return json_digest([self.index, *map(file_digest, files)])

    def scores(self, texts: Sequence[str], device_names: str | None) -> np.ndarray:
        """Give each text its class's probability, or a regression or reward model's raw output.

        A text that is longer than the model reads is cut into pieces that fit, and gets their mean,
        weighted by their lengths. Only pieces of one length share a batch, so none is padded.
        """
        import torch

        from ingest.model.device import download, find_device, upload

        device, tokenizer = find_device(device_names), self._tokenizer()
        model = self._model().to(device).eval()
        config = model.config.get_text_config()
        # RoBERTa's kind has two more positions than it can read tokens.
        positions = getattr(config, "max_position_embeddings", 514)
        if positions % 64 == 2:
            positions -= 2
        limit = min(tokenizer.model_max_length, positions if positions > 0 else 2**20)
        pieces = tokenizer(
            [*texts], truncation=True, max_length=limit, return_overflowing_tokens=True
        )
        lengths = np.array([*map(len, pieces["input_ids"])])
        order, parts = np.argsort(lengths, kind="stable"), []
        size = 1 if config.pad_token_id is None else BATCH_TEXTS  # a decoder insists on that
        for _, alike in groupby(order, lengths.__getitem__):
            for batch in np.array_split(members := [*alike], -(-len(members) // size)):
                inputs = {
                    key: upload(np.array([pieces[key][number] for number in batch]), device)
                    for key in tokenizer.model_input_names
                }
                with torch.no_grad():
                    parts.append(self._scaled(model(**inputs).logits, model.config.problem_type))
        scores = download([torch.cat(parts)[:, self.index]])[0].numpy()[np.argsort(order)]
        if not np.isfinite(scores).all():
            raise UserError(
                f"The judge {self.name} lacks some of its weights, or they are not finite. Save "
                "the whole classifier, with its head."
            )
        weights = (lengths - tokenizer.num_special_tokens_to_add()).clip(1)
        owners = pieces["overflow_to_sample_mapping"]
        return np.bincount(owners, weights * scores) / np.bincount(owners, weights)

    def _scaled(self, logits: Any, problem: str | None) -> Any:
        if problem == "multi_label_classification":
            return logits.sigmoid()
        return logits if problem == "regression" or self.outputs == 1 else logits.softmax(1)

    def _tokenizer(self) -> Any:
        from transformers import AutoTokenizer

        folder = self._holding(*_FILES)
        try:
            tokenizer = AutoTokenizer.from_pretrained(folder)
        except (OSError, TypeError, ValueError):
            tokenizer = None
        # Without its files, transformers may make up one that has only the special tokens.
        if tokenizer is None or len(tokenizer) <= len(tokenizer.all_special_ids) + 1:
            raise UserError(f"The judge {self.name} has no tokenizer. Save its own beside it.")
        return tokenizer

    def _model(self) -> Any:
        """Load it. Weights that no file gives are NaN, where transformers would make them up."""
        import torch
        import transformers

        from ingest.model import adapters

        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        config = transformers.AutoConfig.from_pretrained(self._holding("config.json"))
        if config.num_labels != self.outputs:
            config.num_labels = self.outputs
        with without_adapter(self.folder) as folder:
            model, loading = transformers.AutoModelForSequenceClassification.from_pretrained(
                folder,
                config=config,
                dtype=torch.float32,
                output_loading_info=True,
                ignore_mismatched_sizes=True,
            )
        made_up = {*loading["missing_keys"], *(key for key, *_ in loading["mismatched_keys"])}
        for name, weight in model.named_parameters():
            if name in made_up:
                weight.data.fill_(torch.nan)
        if not self.adapter:
            return model
        if rows := vocabulary_of(self.adapter):
            adapters.resize_embeddings(model, rows)
        return adapters.attached(model, self.adapter, self.name)

    def _holding(self, *files: str) -> Path:
        """Choose the adapter's folder if it has one of these files, and otherwise the model's."""
        has_own = self.adapter and any((self.adapter / file).exists() for file in files)
        return self.adapter if self.adapter and has_own else self.folder
