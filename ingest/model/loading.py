"""Load a model into TransformerLens, and hold it to Hugging Face's own numbers on a few tokens.

No other module imports TransformerLens.
"""

import gc
import logging
import threading
from itertools import product
from typing import Any

import torch
import transformers
from torch import Tensor

from ingest.model.attention import Layout
from ingest.model.checkpoint import Checkpoint
from ingest.model.deferred_imports import deferring
from ingest.model.device import find_device, is_out_of_memory
from ingest.model.family import family_of
from ingest.model.placement import Placement, held_bytes, place, weight_bytes
from ingest.model.products import TENSOR_FLOAT32, computing
from ingest.model.rounding import MOST_NATS, in_float32, in_float32_one_at_a_time, rounding_error
from ingest.model.sites import Part, Site
from ingest.model.stepper import Step, Stepper
from ingest.model.unembedding import Unembedding
from ingest.model.versions import Weights
from ingest.model.weight_changes import change_at_random
from ingest.model.weights import blocks_of, plain_model
from store.errors import UserError

_DATASETS = ("datasets", "datasets.arrow_dataset", "datasets.iterable_dataset", "datasets.load")
with deferring(*_DATASETS, "pandas", hidden="pytest"):
    from transformer_lens.model_bridge.sources import build_bridge_from_module

log = logging.getLogger("residb")

TOKENS = torch.tensor([[1, 5, 2, 7, 3], [1, 5, 2, 7, 4]])
"""They differ only at the end, which a causal model cannot see from earlier positions."""
TOLERANCE = {False: 0.002, True: 0.05}
"""The relative difference that is allowed between two ways to one residual, by `reduced`."""
_ALIKE = {"MinistralForCausalLM": "MistralForCausalLM"}
"""Architectures that TransformerLens knows under another name."""
_MIXERS = ("linear_attn", "conv")
NATS = 0.02
"""By how much a log-probability may differ from the plain model's."""


Loaded = tuple[Any, Stepper, Unembedding | str]
"""The bridge, its stepper, and the unembedding or else the reason why there is none."""
_loaded: dict[tuple[Placement, Weights, str | None, bool], Loaded] = {}
"""By the devices, the weights, --device and whether the precision is reduced."""
_ONE_AT_A_TIME = threading.Lock()


def load(
    weights: Weights, names: str | None, reduced: bool, beside: Weights | None = None
) -> tuple[Placement, Loaded]:
    """The model on the devices of --device. They keep it and the one `beside` it, and no other."""
    wanted = [(one, names, reduced) for one in (weights, beside)]
    with _ONE_AT_A_TIME:
        fitting = (key[0] for key in _loaded if key[1:] == wanted[0] and _serves(key[0], names))
        other = beside.checkpoint if beside and beside != weights else None
        placement = next(fitting, None) or place(weights.checkpoint, names, reduced, other)
        _forget([k for k in _loaded if k[0].devices & placement.devices and k[1:] not in wanted])
        if (key := (placement, weights, names, reduced)) not in _loaded:
            seed = weights.seed if weights.changes is None else None
            loaded = _load(weights.checkpoint, placement, reduced, seed)
            if weights.changes is not None:
                change_at_random(loaded[0], weights.changes, weights.seed or 0)
            _loaded[key] = loaded
            _count_held_bytes()
        return placement, _loaded[key]


def _count_held_bytes() -> None:
    held_bytes.clear()
    for placement, weights, _, reduced in _loaded:
        block, outside = weight_bytes(weights.checkpoint, reduced)
        for device in placement.devices - {torch.device("cpu")}:
            blocks = (
                placement.blocks.count(device) if placement.blocks else weights.checkpoint.n_layers
            )
            size = block * blocks + (outside if device == placement.home else 0)
            held_bytes[device] = held_bytes.get(device, 0) + size


def _serves(placement: Placement, names: str | None) -> bool:
    return bool(placement.blocks) or placement.home == find_device(names)


def unload() -> None:
    """Let go of all models."""
    _forget([*_loaded])


def _forget(keys: list) -> None:
    sizes = [48 * key[1].checkpoint.n_layers * key[1].checkpoint.d_model ** 2 for key in keys]
    for key in keys:
        del _loaded[key]
    if keys:
        _count_held_bytes()
    if sum(sizes) > 1e8:
        gc.collect()  # a model's modules and hooks refer to each other


def _load(
    checkpoint: Checkpoint, placement: Placement, reduced: bool, random_seed: int | None
) -> Loaded:
    """The bridge, a stepper that knows no site unless it agrees, and the unembedding if it does."""
    device = placement.home
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        plain, unrounded = plain_model(checkpoint, placement, reduced, random_seed)
        with computing(device, reduced):
            logits, expected = _reference(plain, checkpoint.n_layers, device)  # before rewiring
        # Unlike `boot_transformers`, this never runs pip to fetch what a vision tower needs.
        bridge = build_bridge_from_module(
            plain, _ALIKE.get(name := type(plain).__name__, name), hf_config=plain.config
        )
        bridge = bridge.requires_grad_(False).eval()
        finals = _final(bridge, TOKENS, device, reduced)
    except Exception as error:  # an architecture that either library lacks fails in its own way
        if isinstance(error, UserError) or is_out_of_memory(error):
            raise
        cause = (str(error) or repr(error)).splitlines()[0]
        raise UserError(f"TransformerLens cannot load {checkpoint.name}: {cause}") from error

    if _differ(expected[0, :-1], expected[1, :-1], reduced):
        raise UserError(f"{checkpoint.name} looks ahead in its text. Name a causal language model.")
    if len(finals) != 1 or _differ(finals[0], expected, reduced):
        raise UserError(
            f"TransformerLens does not reproduce the activations of {checkpoint.name}, so residb "
            "cannot study it."
        )
    stepper = Stepper(
        bridge, family_of(plain.config.get_text_config().model_type), placement.blocks
    )
    if stepper.usable:
        # Two right ways to round in bfloat16 can differ more than a wrong step, so use float32.
        exact = _final_in_float32(bridge, device) if reduced else expected
        stepper.usable = not _differ(_stepped_in_float32(stepper, device), exact, reduced=False)
        if not stepper.usable:
            log.warning(
                "residb's fast path does not reproduce %s, so it takes the slower one.",
                checkpoint.name,
            )
    else:
        log.info("%s is of a family that is off residb's fast path.", checkpoint.name)
    unembedding = _checked_unembedding(stepper, expected, logits)
    if unembedding is None:
        reason = (
            f"residb cannot reproduce the logits of {checkpoint.name} from its last residual, so "
            "it gives no probabilities for it. Probes need none."
        )
        return bridge, stepper, reason

    def logits_of(tokens: Tensor) -> Tensor:
        return unembedding(_final(bridge, tokens, device, reduced)[0].to(device))

    nats = 0 if unrounded is None else rounding_error(checkpoint, unrounded, logits_of)
    if nats > MOST_NATS:
        reason = (
            f"In bfloat16, rounding moves the log-probabilities of {checkpoint.name} by about "
            f"{nats:.1f} nats, so residb gives no figure that rests on them. Use --dtype float32."
        )
        return bridge, stepper, reason
    if reduced and unembedding.tf32_error(expected.flatten(0, 1)) <= NATS:
        unembedding.products = TENSOR_FLOAT32
    return bridge, stepper, unembedding


def _final_in_float32(bridge: Any, device: torch.device) -> Tensor:
    """The last block's output for `TOKENS`, by TransformerLens's own pass."""
    with in_float32_one_at_a_time(bridge.blocks):
        return _final(bridge, TOKENS, device, reduced=False)[0]


def _stepped_in_float32(stepper: Stepper, device: torch.device) -> Tensor:
    """The last block's output for `TOKENS`, by the fast path."""
    with computing(device, reduced=False):
        layout = Layout(torch.arange(TOKENS.shape[1], device=device)[None])
        x = stepper.embed(TOKENS.to(device), layout)
        for index, block in enumerate(stepper.bridge.blocks):
            with in_float32(block):
                x = stepper.block(index, x, Step(layout))
    return x


def hook_points(bridge: Any) -> dict[str, Any]:
    """By name. TransformerLens would walk all modules for them on every request.

    In a hybrid model, whatever mixes a block's positions counts as its attention.
    """
    if "_hook_points" not in vars(bridge):
        points = dict(bridge.hook_dict)
        for block, mixer in product(range(len(bridge.blocks)), _MIXERS):
            if point := points.get(f"blocks.{block}.{mixer}.hook_out"):
                points.setdefault(Site(block, Part.ATTENTION).name, point)
        vars(bridge)["_hook_points"] = points
    return vars(bridge)["_hook_points"]


def _reference(plain: Any, blocks: int, home: torch.device) -> tuple[Tensor, Tensor]:
    """Hugging Face's logits, with the unembedding in float32, and its last block's output."""
    outputs = []

    def in_float32(head: Any, inputs: tuple, _: Tensor) -> Tensor:
        with torch.autocast(plain.device.type, enabled=False):
            return head.forward(inputs[0].float())

    with (
        blocks_of(plain, blocks)[-1].register_forward_hook(
            lambda *arguments: outputs.append(arguments[2])
        ),
        plain.get_output_embeddings().register_forward_hook(in_float32),
    ):
        logits = plain(TOKENS.to(home)).logits
    return logits.to(home), (outputs[0] if isinstance(outputs[0], Tensor) else outputs[0][0]).to(
        home
    )


def _final(bridge: Any, tokens: Tensor, home: torch.device, reduced: bool) -> list[Tensor]:
    """The last block's output, for each time that the bridge computes one."""
    finals: list[Tensor] = []
    noting = bridge.blocks[-1].hook_out.register_forward_hook(
        lambda *arguments: finals.append(arguments[2])
    )
    with noting, computing(home, reduced):
        bridge(tokens.to(home))
    return finals


def _differ(found: Tensor, expected: Tensor, reduced: bool) -> bool:
    if found.shape != expected.shape:
        return True
    gaps = (found.to(expected.device) - expected).float().norm(dim=-1) / expected.float().norm(
        dim=-1
    )
    return bool(gaps.max() > TOLERANCE[reduced])


@torch.no_grad()
def _checked_unembedding(stepper: Stepper, final: Tensor, logits: Tensor) -> Unembedding | None:
    try:
        unembedding = Unembedding(stepper.bridge, stepper.family, stepper.config)
        gap = unembedding(final).log_softmax(-1) - logits.log_softmax(-1)
    except (AttributeError, IndexError, RuntimeError, TypeError):  # its last layers are unusual
        return None
    return None if gap.abs().max() > NATS else unembedding
