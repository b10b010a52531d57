"""Measure a device's speed, to tell how long some work will take."""

import time
from functools import cache

import torch

from ingest.model.device import find_devices
from ingest.model.products import linear
from store.cost import Timing


@cache
def flops_per_second(device: torch.device, reduced: bool) -> float:
    """Three quarters of a bare matrix product's measured rate, which a model's pass reaches."""
    size, times = 768 if device.type == "cpu" else 4096, list[float]()
    x = torch.ones(size, size, dtype=torch.bfloat16 if reduced else torch.float32, device=device)
    while len(times) < 4 and sum(times[1:]) < 0.2:
        started = time.perf_counter()
        linear(x, x)[0, 0].item()
        times.append(time.perf_counter() - started)
    return 0.75 * 2 * size**3 / min(times)


def timing_on(
    names: str | None, flops: float, reduced: bool = False, shared: bool = True
) -> Timing:
    """Of so much work. If it is `shared`, each of the devices named does a part."""
    devices = find_devices(names)[: None if shared else 1]
    seconds = flops / flops_per_second(devices[0], reduced) / len(devices)
    if devices[0].type == "cpu":
        return Timing(seconds)
    return Timing(seconds, " and ".join(map(str, devices)), len(devices))
