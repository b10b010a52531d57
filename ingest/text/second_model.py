"""Find the model of --versus-model, and check that it can be compared with the first."""

from dataclasses import replace

from ingest.model.checkpoint import Checkpoint, locate
from ingest.model.config import ModelConfig
from ingest.text.vocabulary import Vocabulary
from store.errors import UserError
from store.files import read_json

_SHAPE = (
    "model_type",
    "intermediate_size",
    "n_inner",
    "ffn_dim",
    "head_dim",
    "num_key_value_heads",
)


def find_pair(config: ModelConfig, name: str) -> tuple[ModelConfig, ModelConfig]:
    """Return a model and the one of this name, which will read the same ids in the same way."""
    ours, theirs = config.checkpoint, locate(name)
    if has_tokenizer(ours) and has_tokenizer(theirs):
        _require_same_texts(ours.name, theirs.name)
    elif ours.vocabulary != theirs.vocabulary:
        raise UserError(f"{ours.name} and {theirs.name} have different tokens. Name another model.")
    if config.bos and ours.added_bos not in (None, theirs.added_bos, theirs.configured_bos):
        raise UserError(f"{theirs.name} has another BOS token than {ours.name}. Give --no-bos.")
    return config.paired_with(replace(config, checkpoint=theirs))


def has_tokenizer(checkpoint: Checkpoint) -> bool:
    """A model of a game has none."""
    return (checkpoint.files() / "tokenizer.json").exists()


def _require_same_texts(ours: str, theirs: str) -> None:
    first, second = Vocabulary(ours), Vocabulary(theirs)
    if first.fingerprint == second.fingerprint:
        return
    pieces = {number: piece for piece, number in second.ids.items()}
    for piece, number in sorted(first.ids.items(), key=lambda pair: pair[1]):
        if pieces.get(number, piece) != piece:
            raise UserError(
                f"Token {number} is {piece!r} in {ours}, and {pieces[number]!r} in {theirs}. Two "
                "models can be compared only if they read the same tokens."
            )


def shared_tokens(ours: Checkpoint, theirs: Checkpoint) -> int:
    """Count the ids, from 0 on, that have a text in both models."""
    sizes = (Vocabulary(c.name).size if has_tokenizer(c) else c.vocabulary for c in (ours, theirs))
    return min(*sizes, ours.vocabulary, theirs.vocabulary)


def require_known_tokens(ours: Checkpoint, theirs: Checkpoint, highest: int) -> None:
    """Refuse a text whose highest id only the first model has."""
    if shared_tokens(ours, theirs) <= highest < shared_tokens(ours, ours):
        raise UserError(f"The text has token {highest}, which {theirs.name} lacks. Choose others.")


def require_finite_kl(ours: Checkpoint, theirs: Checkpoint) -> None:
    """Refuse KL(ours ‖ theirs) if it would be infinite."""
    if shared_tokens(ours, theirs) < shared_tokens(ours, ours):
        raise UserError(
            f"{ours.name} has tokens that {theirs.name} lacks, so the KL divergence from it is "
            "infinite. Swap the two models."
        )


def differences_in_shape(ours: Checkpoint, theirs: Checkpoint) -> list[str]:
    """Say in what two models differ, so that one's activations mean nothing in the other."""

    def shape(checkpoint: Checkpoint) -> dict:
        config = read_json(checkpoint.files() / "config.json")
        config = config.get("text_config") or config
        sizes = {
            "blocks": checkpoint.n_layers,
            "width": checkpoint.d_model,
            "heads": checkpoint.heads,
        }
        return sizes | {key: config[key] for key in _SHAPE if config.get(key)}

    first, second = shape(ours), shape(theirs)
    return [f"{k} {v} against {second[k]}" for k, v in first.items() if second.get(k, v) != v]


def require_same_shape(ours: Checkpoint, theirs: Checkpoint) -> None:
    if differences := differences_in_shape(ours, theirs):
        raise UserError(
            f"{ours.name} and {theirs.name} differ in shape ({', '.join(differences)}), so no "
            "activation of one fits the other. `residb diff` and the signal kl still compare them."
        )
