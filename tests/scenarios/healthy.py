"""More healthy workloads, each of which looks like a fault for a while. Run them through scenarios.py."""

import contextlib
import itertools
import random
import time
from collections import deque
from collections.abc import Callable

import torch
from scenarios import DEVICE, MIB, SECONDS, Facts, batch, block, kept, network, repeat, scenario
from torch import nn


def trainer() -> tuple[nn.Module, Callable[[torch.Tensor], torch.Tensor]]:
    model = network()
    optimizer = torch.optim.AdamW(model.parameters())
    kept.extend([model, optimizer])

    def train(inputs: torch.Tensor) -> torch.Tensor:
        optimizer.zero_grad()
        loss = model(inputs).square().mean()
        loss.backward()
        optimizer.step()
        return loss.detach()

    return model, train


@scenario
def healthy_batch_ramp() -> Facts:
    """The batch, which is always held, steps up eight times."""
    _, train = trainer()
    for stage in range(1, 9):
        inputs = batch(4096 * stage)
        for _ in range(25):
            train(inputs)
            time.sleep(SECONDS / 200)
    return {"largest_batch_bytes": inputs.nbytes}


@scenario
def healthy_ragged_batches() -> Facts:
    """Samples nearly always land on activations, of a size that changes with every step."""
    model, _ = trainer()
    sizes = random.Random(0)
    losses = []
    for _ in range(300):
        loss = model(batch(sizes.randint(1000, 60_000))).square().mean()
        time.sleep(SECONDS / 300)
        loss.backward()
        losses.append(loss.detach())
    return {"steps": len(losses)}


@scenario
def healthy_evaluation_phases() -> Facts:
    """Each evaluation gathers its predictions, and then drops them."""
    model, train = trainer()
    for _ in range(3):
        for _ in range(15):
            train(batch())
            time.sleep(SECONDS / 200)
        predictions = []
        with torch.no_grad():
            for _ in range(50):
                predictions.append(model(batch(4096)))
                time.sleep(SECONDS / 200)
        del predictions
    return {"evaluations": 3}


@scenario
def healthy_replay_buffer() -> Facts:
    """A bounded buffer fills for most of a window, and then turns over."""
    _, train = trainer()
    kept.append(replay := deque(maxlen=60))
    start = time.monotonic()

    def step() -> None:
        train(batch())
        # By the clock, so that a slow machine does not stretch the filling.
        due = min(int(60 * (time.monotonic() - start) / (0.4 * SECONDS)), 60)
        replay.extend(block(30) for _ in range(due - len(replay)))
        if replay:
            replay.popleft()
            replay.append(block(30))

    repeat(step)
    return {"storage_bytes": 60 * 30 * MIB}


@scenario
def healthy_memo_cache() -> Facts:
    """Random keys of a fixed set: the cache nears its full size ever more slowly."""
    keys = random.Random(0)
    kept.append(cache := {})

    def look_up() -> None:
        for key in (keys.randrange(200) for _ in range(4)):
            if key not in cache:
                cache[key] = block(12)

    repeat(look_up)
    return {"storages": len(cache)}


@scenario
def healthy_slow_load() -> Facts:
    """A large model arrives layer by layer, for longer than a window."""
    kept.append(model := nn.Sequential())
    repeat(lambda: model.append(nn.Linear(2048, 2048, device=DEVICE)))
    return {"layers": len(model)}


@scenario
def healthy_passing_views() -> Facts:
    """Each step holds a small view of a large tensor for half its time."""

    def step() -> None:
        last_token = block(900)[-1024:]
        time.sleep(SECONDS / 200)
        del last_token
        time.sleep(SECONDS / 200)

    for _ in range(100):
        step()
    return {"steps": 100}


@scenario
def healthy_batch_size_finder() -> Facts:
    """A burst of caught OOMs, then training that empties the cache once an epoch."""
    _, train = trainer()
    for mib in range(12_000, 7000, -250):
        with contextlib.suppress(torch.OutOfMemoryError):
            block(mib)
    steps = itertools.count()
    repeat(lambda: torch.cuda.empty_cache() if next(steps) % 30 == 0 else train(batch()))
    return {"ooms": torch.cuda.memory_stats()["num_ooms"]}


@scenario
def healthy_late_start() -> Facts:
    """Contexts on both devices, both idle while the data is prepared, and then both used."""
    for device in range(2):
        torch.cuda.mem_get_info(device)
    time.sleep(0.7 * SECONDS)
    kept.append(block(500, "cuda:1"))
    time.sleep(0.15 * SECONDS)
    kept.append(block(500, "cuda:0"))
    time.sleep(0.15 * SECONDS)
    return {"devices": 2}


@scenario
def healthy_stranded() -> Facts:
    """Much of the card is stranded, and the job does not mind."""
    block(6000)
    kept.extend([block(100) for _ in range(60)][::2])
    repeat(lambda: block(50))
    return {"stranded_bytes": 3000 * MIB}
