"""Read what a PEFT adapter's files say about the model, without loading it."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from ingest.model.hub import ADAPTER_FILES
from store.errors import UserError

_EMBEDDINGS = "embed_tokens|embed_in|embed_out|wte|word_embeddings|lm_head"
_CLASSIFIER = r"score|classifier|classifier\.out_proj"


def vocabulary_of(adapter: Path) -> int | None:
    """Count the rows of the embeddings that it saved, as it does if tokens were added."""
    return _rows_of(adapter, _EMBEDDINGS)


def classes_of(adapter: Path) -> int | None:
    """Count the outputs of the classifier's head that it saved."""
    return _rows_of(adapter, _CLASSIFIER)


@contextmanager
def without_adapter(folder: Path) -> Iterator[Path]:
    """Hide an adapter that lies beside a model's weights, which transformers would load too."""
    if not (adapter_files := {*folder.glob("adapter_*")}):
        yield folder
        return
    with TemporaryDirectory(prefix="residb-") as temporary:
        for path in {*folder.iterdir()} - adapter_files:
            Path(temporary, path.name).symlink_to(path.absolute())
        yield Path(temporary)


def _rows_of(adapter: Path, modules: str) -> int | None:
    name = re.compile(rf".*\.({modules})(\.base_layer)?\.weight")
    return next((shape[0] for key, shape in _shapes(adapter).items() if name.fullmatch(key)), None)


def _shapes(adapter: Path) -> dict[str, list[int]]:
    from safetensors import safe_open

    path = next(adapter / file for file in ADAPTER_FILES if (adapter / file).exists())
    try:
        if path.suffix == ".safetensors":
            with safe_open(path, "np") as file:
                return {key: file.get_slice(key).get_shape() for key in file.keys()}  # noqa: SIM118
        import torch

        weights = torch.load(path, "meta", weights_only=True)
        return {key: [*weight.shape] for key, weight in weights.items()}
    except Exception as error:  # each reader raises types of its own
        raise UserError(f"{path} is damaged. Save or download the adapter again.") from error
