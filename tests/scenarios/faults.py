"""More faults, of other shapes and sizes. Run them through scenarios.py."""

import contextlib
import itertools
import random
import time

import torch
from scenarios import DEVICE, MIB, SECONDS, Facts, batch, block, kept, network, repeat, scenario


class Evaluator:
    def __init__(self) -> None:
        self.predictions = torch.empty(0, device=DEVICE)


@scenario
def leak_by_cat() -> Facts:
    kept.append(evaluator := Evaluator())

    def step() -> None:
        evaluator.predictions = torch.cat([evaluator.predictions, torch.empty(MIB // 4, device=DEVICE)])

    repeat(step)
    return {"holder": "predictions"}


@scenario
def leak_each_epoch() -> Facts:
    model = network()
    model.snapshots = []
    kept.append(model)
    steps = itertools.count()
    repeat(lambda: model(batch()) if next(steps) % 25 else model.snapshots.append(block(150)))
    return {"holder": "snapshots"}


@scenario
def leak_under_sawtooth() -> Facts:
    """Activations of up to 5 GiB are live at nearly every sample, above a leak of half a MiB a step."""
    sizes = random.Random(0)
    model = network()
    model.statistics = []
    kept.append(model)
    block(5000)
    for _ in range(200):
        model.statistics.append(torch.empty(MIB // 8, device=DEVICE))
        activations = block(sizes.randint(500, 5000))
        time.sleep(SECONDS / 200)
        del activations
    return {"holder": "statistics"}


@scenario
def leak_on_cpu() -> Facts:
    losses = []
    weights = torch.ones(MIB // 4, requires_grad=True)
    for _ in range(200):
        losses.append(weights.tanh().sum())
        time.sleep(SECONDS / 200)
    kept.append(losses)
    return {"storage_bytes": 200 * MIB}


@scenario
def leak_on_a_large_card() -> Facts:
    """For a card of 140 GiB, of which this leaks a thousandth in a window."""
    model = network()
    model.features = {}
    kept.extend([model, block(60_000)])

    def step() -> None:
        block(30_000)
        model.features[len(model.features)] = block(2)

    repeat(step)
    return {"holder": "features"}


@scenario
def oom_forecast() -> Facts:
    """A steady leak beneath a step that no sample sees, until the card is full."""
    start = time.time()
    with contextlib.suppress(torch.OutOfMemoryError):
        for step in range(1000):
            kept.append(block(20))
            block(1900)
            time.sleep(max(start + step * SECONDS / 200 - time.time(), 0))
    return {"start_time": start, "oom_time": time.time()}


@scenario
def allocator_thrash() -> Facts:
    """Two phases whose blocks do not fit in each other's segments, nor beside them."""
    side = torch.cuda.Stream()

    def step() -> None:
        block(5000)
        with torch.cuda.stream(side):
            block(4500)

    repeat(step)
    return {"retries": torch.cuda.memory_stats()["num_alloc_retries"]}


@scenario
def thrash_by_empty_cache() -> Facts:
    model = network()

    def step() -> None:
        model(batch(8192))
        torch.cuda.empty_cache()

    repeat(step)
    return {"device_frees": torch.cuda.memory_stats()["num_device_free"]}


@scenario
def fragmentation() -> Facts:
    """A server that now and then has to split a request, although the gaps add up to more than it needs."""
    block(6000)
    kept.extend([block(200) for _ in range(30)][::2])
    steps = itertools.count()

    def serve() -> None:
        try:
            block(150 if next(steps) % 15 else 2500)
        except torch.OutOfMemoryError:
            block(1250)

    repeat(serve)
    return {"stranded_bytes": 3000 * MIB}
