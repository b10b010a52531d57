"""Resumable training: save the module and its optimisers after each shard."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import torch
from safetensors.torch import load, save

from store.files import atomic_write

if TYPE_CHECKING:
    from store.work import Shard, Work

T = TypeVar("T")


def train_in_shards(
    work: "Work",
    module: torch.nn.Module,
    optimisers: Sequence[torch.optim.Optimizer],
    train: Callable[[T], Any],
    items: Sequence[T],
) -> list[Any]:
    """Call `train` on each item. Whatever it changes must be in the module or the optimisers."""
    reached = 0

    def restore(done: int) -> None:
        if reached != done:
            _load((work.scratch / f"state-{done}").read_bytes(), module, optimisers)

    def one(_: "Shard", index: int) -> Any:
        nonlocal reached
        restore(index)
        (work.scratch / f"state-{index - 1}").unlink(missing_ok=True)
        result, reached = train(items[index]), index + 1
        with atomic_write(work.scratch / f"state-{reached}") as temporary:
            temporary.write_bytes(_dump(module, optimisers))
        return result

    results = work.map("train", one, range(len(items)), distributed=False)
    restore(len(items))
    return results


def _dump(module: torch.nn.Module, optimisers: Sequence[torch.optim.Optimizer]) -> bytes:
    tensors = dict(module.state_dict())
    for number, optimiser in enumerate(optimisers):
        for index, state in optimiser.state_dict()["state"].items():
            tensors |= {f"{number}/{index}/{key}": value for key, value in state.items()}
    return save(
        {name: value.detach().cpu().contiguous().clone() for name, value in tensors.items()}
    )


def _load(
    content: bytes, module: torch.nn.Module, optimisers: Sequence[torch.optim.Optimizer]
) -> None:
    tensors = load(content)
    module.load_state_dict({name: value for name, value in tensors.items() if "/" not in name})
    states: list[dict] = [{} for _ in optimisers]
    for name in (name for name in tensors if "/" in name):
        number, index, key = name.split("/")
        states[int(number)].setdefault(int(index), {})[key] = tensors[name]
    for optimiser, state in zip(optimisers, states, strict=True):
        optimiser.load_state_dict(optimiser.state_dict() | {"state": state})
