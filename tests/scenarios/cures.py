"""Faulty scenarios with allocwatch's advice followed. Run them through scenarios.py."""

import torch
from scenarios import DEVICE, Facts, batch, block, kept, network, repeat, scenario


@scenario
def cured_summed_loss() -> Facts:
    model = network()
    totals = {"loss": torch.zeros((), device=DEVICE)}
    kept.extend([model, totals])
    repeat(lambda: totals.update(loss=totals["loss"] + model(batch()).square().mean().detach()))
    return {}


@scenario
def cured_oversized_views() -> Facts:
    kept.extend(block(100)[:1024].clone() for _ in range(10))
    repeat(lambda: None)
    return {}
