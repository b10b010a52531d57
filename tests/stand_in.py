"""A stand-in for a GPU: tensors that refuse to mix with the host's, and count each copy back.

Importing this registers the devices standin:0 and standin:1 with torch for the whole process.
They compute on the CPU, in float32 or whatever they are given.
"""

import traceback
from collections import Counter
from pathlib import Path

import torch
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

from ingest.model.placement import held_bytes

aten, NAME, ROOT = torch.ops.aten, "standin", str(Path(__file__).parents[1])
waits = Counter()
"""How often the host has waited for the device, by the line of residb that made it wait."""
SIZED_BY_DATA = {aten.nonzero, aten.masked_select, aten._unique2, aten.bincount, aten.equal}
INDEXING = {aten.index, aten.index_put_, aten.index_put, aten._index_put_impl_}


class Backend:
    """What torch asks of a kind of device. It is never the default one."""

    memory, has_float64 = 2**34, True
    is_initialized = staticmethod(lambda: True)
    is_available = _is_in_bad_fork = staticmethod(lambda: False)
    current_device = staticmethod(lambda: 0)
    device_count = staticmethod(lambda: 2)
    manual_seed_all = set_rng_state = staticmethod(lambda *_: None)
    get_rng_state = staticmethod(lambda *_: torch.empty(0))
    get_amp_supported_dtype = staticmethod(lambda: [torch.bfloat16, torch.float16])


def _wait():
    frames = traceback.StackSummary.extract(traceback.walk_stack(None), lookup_lines=False)
    ours = (f for f in frames if f.filename.startswith(ROOT) and ".venv" not in f.filename)
    frame = next(f for f in ours if f.filename != __file__)
    waits[f"{frame.filename.removeprefix(ROOT)}:{frame.lineno}"] += 1


def _indexed(device):
    return torch.device(NAME, device.index or 0) if device.type == NAME else device


def _mapped(function, value):
    if isinstance(value, list | tuple):
        return type(value)([_mapped(function, part) for part in value])
    return function(value) if isinstance(value, torch.Tensor) else value


def _held(x):
    return x.held if isinstance(x, OnDevice) else x


class OnDevice(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, held, device):
        tensor = torch.Tensor._make_wrapper_subclass(
            cls, held.shape, held.stride(), held.storage_offset(), dtype=held.dtype, device=device
        )
        tensor.held = held
        return tensor

    def tolist(self):
        return self.cpu().tolist()

    def __repr__(self):
        return f"OnDevice({self.held})"

    def __format__(self, form):
        return format(self.cpu(), form)

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        kwargs, kind = dict(kwargs or {}), func.overloadpacket
        tensors = []
        _mapped(tensors.append, (args, tuple(kwargs.values())))
        device = next(x.device for x in tensors if isinstance(x, cls))
        target = _indexed(kwargs.get("device") or device)
        if kind is aten.copy_:
            target = args[0].device
        else:
            # As on CUDA, the host may give a scalar, or the indices into a tensor of the device.
            indices = [x for x in args[1] if x is not None] if kind in INDEXING else []
            free = {id(x) for x in indices if x.is_cpu}
            if any(x.device != device and x.dim() and id(x) not in free for x in tensors):
                raise RuntimeError(f"{func} got tensors on {[str(x.device) for x in tensors]}")
            if any(isinstance(x, cls) and x.dtype == torch.bool for x in indices):
                _wait()
        if target.type == "cpu" or kind in SIZED_BY_DATA or kind is aten._local_scalar_dense:
            _wait()
        if "device" in kwargs:
            kwargs["device"] = torch.device("cpu")
        given = {id(x.held if isinstance(x, cls) else x): x for x in tensors}
        args = _mapped(_held, args)
        kwargs = {name: _mapped(_held, value) for name, value in kwargs.items()}

        def wrap(x):
            if target.type == "cpu":
                return x
            if x.dtype == torch.float64 and not Backend.has_float64:
                raise TypeError(f"{func} gave float64, which Apple's GPUs lack")
            same = given.get(id(x))
            if func._schema.is_mutable and same is not None:
                return same if same.shape == x.shape else _reshaped(same)
            return cls(x, target)

        return _mapped(wrap, func(*args, **kwargs))


def _reshaped(tensor):
    """After an operation in place has changed the shape of what it holds."""
    held, tensor.data = tensor.held, OnDevice(tensor.held, tensor.device)
    tensor.held = held
    return tensor


def _factory(func):
    def make(*args, device, pin_memory=None, **kwargs):
        if kwargs.get("dtype") == torch.float64 and not Backend.has_float64:
            raise TypeError(f"{func} was asked for float64, which Apple's GPUs lack")
        return OnDevice(func(*args, **kwargs), _indexed(device))

    return make


def _copy(source, target, non_blocking=False):
    """`torch.tensor(..., device=...)` copies from below the level of tensor subclasses."""
    getattr(target, "held", target).copy_(getattr(source, "held", source))
    return target


def _or_real(name, answer):
    real = getattr(torch.accelerator, name)
    return lambda device: answer(device) if device.type == NAME else real(device)


_setup_privateuseone_for_python_backend(NAME, Backend)
torch.accelerator.get_memory_info = _or_real(
    "get_memory_info", lambda d: (Backend.memory - int(held_bytes.get(d, 0)), Backend.memory)
)
torch.accelerator.memory_reserved = _or_real("memory_reserved", lambda _: 0)
torch.accelerator.memory_allocated = _or_real("memory_allocated", lambda _: 0)
library, autocast = torch.library.Library("aten", "IMPL"), torch.library.Library("_", "IMPL")
autocast.fallback(torch.library.fallthrough_kernel, "AutocastPrivateUse1")
library.impl("_copy_from", _copy, "PrivateUse1")
for func in (
    *(aten.empty.memory_format, aten.empty_strided.default, aten.eye.default, aten.eye.m),
    *(aten.arange.default, aten.arange.start, aten.arange.start_step, aten.linspace.default),
):
    library.impl(func, _factory(func), "PrivateUse1")
