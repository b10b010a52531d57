"""Load a model into TransformerLens, and hold it to Hugging Face's own numbers on a few tokens.

No other module imports TransformerLens.
"""

from functools import lru_cache
from typing import Any

import torch
import transformers
from torch import Tensor
from transformer_lens.model_bridge.sources import build_bridge_from_module
from transformers.pytorch_utils import Conv1D

from ingest.model.attention import Layout
from ingest.model.checkpoint import Checkpoint
from ingest.model.device import computing
from ingest.model.family import family_of
from ingest.model.stepper import Step, Stepper
from ingest.model.unembedding import Unembedding
from store.errors import UserError

TOKENS = torch.tensor([[1, 5, 2, 7, 3], [1, 5, 2, 7, 4]])
"""They differ only at the end, which a causal model cannot see from earlier positions."""
TOLERANCE = {False: 0.002, True: 0.05}
"""The relative difference that is allowed between two ways to one residual, by `reduced`."""
NATS = 0.02
"""By how much a log-probability may differ from the plain model's."""


@lru_cache(maxsize=1)
def load(
    checkpoint: Checkpoint, device: torch.device, reduced: bool, random_seed: int | None
) -> tuple[Any, Stepper, Unembedding | None]:
    """The bridge, a stepper that knows no site unless it agrees, and the unembedding if it does."""
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        plain = _plain_model(checkpoint, reduced, random_seed).to(device)
        with computing(device, reduced):
            logits, expected = _reference(plain, checkpoint.n_layers)  # before it is rewired
        # Unlike `boot_transformers`, this never runs pip to fetch what a vision tower needs.
        bridge = build_bridge_from_module(plain, type(plain).__name__, hf_config=plain.config)
        bridge, finals = bridge.requires_grad_(False).eval(), []
        noting = bridge.blocks[-1].hook_out.register_forward_hook(
            lambda *own: finals.append(own[2])
        )
        with noting, computing(device, reduced):
            bridge(TOKENS.to(device))
    except (UserError, torch.OutOfMemoryError):
        raise
    except Exception as error:  # an architecture that either library lacks fails in its own way
        cause = (str(error) or repr(error)).splitlines()[0]
        raise UserError(f"TransformerLens cannot load {checkpoint.name}: {cause}") from error

    if _differ(expected[0, :-1], expected[1, :-1], reduced):
        raise UserError(f"{checkpoint.name} looks ahead in its text. Name a causal language model.")
    if len(finals) != 1 or _differ(finals[0], expected, reduced):
        raise UserError(
            f"TransformerLens does not reproduce the activations of {checkpoint.name}, so residb "
            "cannot study it."
        )
    stepper = Stepper(bridge, family_of(plain.config.get_text_config().model_type))
    if stepper.usable:
        with computing(device, reduced):
            layout = Layout(torch.arange(TOKENS.shape[1], device=device)[None])
            x = stepper.embed(TOKENS.to(device), layout)
            for index in range(checkpoint.n_layers):
                x = stepper.block(index, x, Step(layout))
        stepper.usable = not _differ(x, expected, reduced)
    return bridge, stepper, _checked_unembedding(stepper, expected, logits)


def hook_points(bridge: Any) -> dict[str, Any]:
    """By name. TransformerLens would walk all modules for them on every request."""
    if "_hook_points" not in vars(bridge):
        vars(bridge)["_hook_points"] = bridge.hook_dict
    return vars(bridge)["_hook_points"]


def _plain_model(checkpoint: Checkpoint, reduced: bool, random_seed: int | None) -> Any:
    """If `reduced`, the blocks' matrices are in bfloat16, and all else is still in float32."""
    folder, settings = str(checkpoint.files()), {"attn_implementation": "eager"}
    if random_seed is None:
        plain, loading = transformers.AutoModelForCausalLM.from_pretrained(
            folder, dtype="auto" if reduced else torch.float32, output_loading_info=True, **settings
        )
        if missing := sorted(loading["missing_keys"]):  # transformers would make them up
            raise UserError(
                f"{checkpoint.name} lacks weights such as {missing[0]}. "
                "Save the whole causal language model, with its head."
            )
    else:
        config = transformers.AutoConfig.from_pretrained(folder)
        with torch.random.fork_rng([]):
            torch.manual_seed(random_seed)
            plain = transformers.AutoModelForCausalLM.from_config(
                config, dtype=torch.float32, **settings
            )
    if reduced:
        inside = _blocks(plain, checkpoint.n_layers).modules()
        matrices = {id(own.weight) for own in inside if isinstance(own, torch.nn.Linear | Conv1D)}
        for weight in plain.parameters():
            weight.data = weight.data.to(
                torch.bfloat16 if id(weight) in matrices else torch.float32
            )
    return plain.eval()


def _blocks(plain: Any, count: int) -> torch.nn.ModuleList:
    lists = (own for own in plain.get_decoder().modules() if isinstance(own, torch.nn.ModuleList))
    return next(own for own in lists if len(own) == count)


def _reference(plain: Any, blocks: int) -> tuple[Tensor, Tensor]:
    """Hugging Face's logits, with the unembedding in float32, and its last block's output."""
    outputs = []

    def in_float32(head: Any, inputs: tuple, _: Tensor) -> Tensor:
        with torch.autocast(plain.device.type, enabled=False):
            return head.forward(inputs[0].float())

    with (
        _blocks(plain, blocks)[-1].register_forward_hook(lambda *own: outputs.append(own[2])),
        plain.get_output_embeddings().register_forward_hook(in_float32),
    ):
        logits = plain(TOKENS.to(plain.device)).logits
    return logits, outputs[0] if isinstance(outputs[0], Tensor) else outputs[0][0]


def _differ(found: Tensor, expected: Tensor, reduced: bool) -> bool:
    if found.shape != expected.shape:
        return True
    gaps = (found - expected).float().norm(dim=-1) / expected.float().norm(dim=-1)
    return bool(gaps.max() > TOLERANCE[reduced])


@torch.no_grad()
def _checked_unembedding(stepper: Stepper, final: Tensor, logits: Tensor) -> Unembedding | None:
    try:
        unembedding = Unembedding(stepper.bridge, stepper.family, stepper.config)
        gap = unembedding(final).log_softmax(-1) - logits.log_softmax(-1)
    except (AttributeError, IndexError, RuntimeError, TypeError):  # its last layers are unusual
        return None
    return None if gap.abs().max() > NATS else unembedding
