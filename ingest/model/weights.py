"""Put a checkpoint's weights, or freshly drawn ones, on their devices in their precision."""

from collections.abc import Callable
from typing import Any

import torch
import transformers
from torch import nn
from torch.nn.modules.module import register_module_parameter_registration_hook
from torch.utils._python_dispatch import TorchDispatchMode
from transformers.pytorch_utils import Conv1D

from ingest.model import adapters, quantisation
from ingest.model.adapter_files import without_adapter
from ingest.model.checkpoint import Checkpoint
from ingest.model.default_dtype import default_dtype_of_this_thread
from ingest.model.in_memory import LENT
from ingest.model.placement import Placement
from ingest.model.rounding import before_rounding
from store.errors import UserError

_SETTINGS = {"attn_implementation": "eager"}


def plain_model(
    checkpoint: Checkpoint, placement: Placement, reduced: bool, random_seed: int | None
) -> tuple[Any, torch.Tensor | None]:
    """Load Hugging Face's model. If `reduced`, the blocks' matrices alone are in bfloat16.

    Returns:
        The model, and the result of `before_rounding` if trained weights were reduced.
    """
    config = transformers.AutoConfig.from_pretrained(checkpoint.files())
    factory, unrounded, unmerged = _factory_for(config), None, None
    device_map = _device_map(factory, config, placement)
    if random_seed is None:
        settings = _SETTINGS | {
            "dtype": "auto" if reduced else torch.float32,
            "device_map": device_map,
        }
        with default_dtype_of_this_thread():
            if lent := LENT.get(checkpoint.name):
                plain, loading = _rebuilt(lent.model, config, settings)
                unmerged = lent.unmerged
            else:
                plain, loading = _from_files(checkpoint, config, settings)
        if missing := sorted(loading["missing_keys"]):  # transformers would make them up
            raise UserError(
                f"{checkpoint.name} lacks weights such as {missing[0]}. "
                "Save the whole causal language model, with its head."
            )
        if adapter := checkpoint.adapter_files():
            adapters.resize_embeddings(plain, checkpoint.vocabulary)
            plain = adapters.attached(plain, adapter, checkpoint.name)
        if reduced:
            unrounded = before_rounding(checkpoint, plain)
        if adapter:
            plain, unmerged = adapters.merged(plain, checkpoint.name, reduced)
    else:
        config.get_text_config().vocab_size = checkpoint.vocabulary  # an adapter may add tokens
        device = torch.device("cpu") if placement.blocks else placement.home
        with (
            torch.random.fork_rng([]),
            register_module_parameter_registration_hook(_moving(checkpoint, device, reduced)),
            _DrawnOnHost(),
        ):
            torch.default_generator.manual_seed(random_seed)
            plain = factory.from_config(config, dtype=torch.float32, **_SETTINGS)
        if placement.blocks:
            from accelerate import dispatch_model

            plain = dispatch_model(plain, device_map)
        else:
            plain = plain.to(device)
    if reduced:
        inside = blocks_of(plain, checkpoint.n_layers).modules()
        matrices = {id(w) for m in inside for w in m.parameters(False) if _is_matrix(m, w)}
        for weight in plain.parameters():
            weight.data = weight.data.to(
                torch.bfloat16 if id(weight) in matrices else torch.float32
            )
        for layer in plain.modules():
            if isinstance(layer, Conv1D) and layer.weight.is_cpu:
                # Emulated bfloat16 is 20 times as fast with the layout of `nn.Linear`.
                layer.weight.data = layer.weight.data.T.contiguous().T
        if unmerged:
            unmerged.require_kept(plain, checkpoint.name)
    return plain.eval(), unrounded


def _factory_for(config: Any) -> Any:
    if type(config) not in transformers.MODEL_FOR_CAUSAL_LM_MAPPING and config.sub_configs:
        return transformers.AutoModelForImageTextToText  # its language model is read alone
    return transformers.AutoModelForCausalLM


def _from_files(checkpoint: Checkpoint, config: Any, settings: dict[str, Any]) -> tuple[Any, dict]:
    """Load the model without its adapter, and with any quantisation undone."""
    if method := checkpoint.quantisation:
        quantisation.require_known(checkpoint.name, method)
        quantisation.ask_for_plain_weights(config)
    with without_adapter(checkpoint.files()) as folder:
        plain, loading = _factory_for(config).from_pretrained(
            str(folder), config=config, output_loading_info=True, **settings
        )
    if method:
        plain = quantisation.with_plain_weights(checkpoint.name, plain, method)
    return plain, loading


def _rebuilt(model: Any, config: Any, settings: dict[str, Any]) -> tuple[Any, dict]:
    """A new model on the same weights, so that wrapping it leaves the user's own as it is."""
    return type(model).from_pretrained(
        None, config=config, state_dict=model.state_dict(), output_loading_info=True, **settings
    )


def blocks_of(plain: Any, count: int) -> nn.ModuleList:
    lists = (part for part in plain.get_decoder().modules() if isinstance(part, nn.ModuleList))
    return next(blocks for blocks in lists if len(blocks) == count)


def _is_matrix(module: nn.Module, weight: torch.Tensor) -> bool:
    """A layer's weights, or those of all experts in one tensor."""
    if isinstance(module, nn.Linear | Conv1D):
        return weight.dim() == 2
    return weight.dim() == 3 and "Experts" in type(module).__name__


def _device_map(factory: Any, config: Any, placement: Placement) -> dict[str, torch.device]:
    if not placement.blocks:
        return {"": placement.home}
    with torch.device("meta"):
        skeleton = factory.from_config(config)
    blocks = blocks_of(skeleton, len(placement.blocks))
    path = next(name for name, module in skeleton.named_modules() if module is blocks)
    device_map = {f"{path}.{number}": device for number, device in enumerate(placement.blocks)}
    for depth in range(path.count(".") + 1):
        *parents, on_path = path.split(".")[: depth + 1]
        parent = skeleton.get_submodule(".".join(parents))
        for name, _ in (*parent.named_children(), *parent.named_parameters(recurse=False)):
            if name != on_path:
                device_map[".".join([*parents, name])] = placement.home
    return device_map


def _moving(checkpoint: Checkpoint, device: torch.device, reduced: bool) -> Callable:
    """Gives each parameter its device and precision as soon as its layer makes it."""

    def move(module: nn.Module, _: str, weight: nn.Parameter) -> nn.Parameter | None:
        halved = reduced and _is_matrix(module, weight) and len(weight) != checkpoint.vocabulary
        moved = weight.to(device, torch.bfloat16 if halved else weight.dtype)
        return None if moved is weight else nn.Parameter(moved.detach(), weight.requires_grad)

    return move


class _DrawnOnHost(TorchDispatchMode):
    """Draws random weights on the CPU, a tensor at a time, so that every device gets the same."""

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func.overloadpacket not in (torch.ops.aten.normal_, torch.ops.aten.uniform_):
            return func(*args, **kwargs or {})
        return args[0].copy_(func(torch.empty(args[0].shape), *args[1:], **kwargs or {}))
