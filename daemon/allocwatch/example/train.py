"""Trains a small classifier, and leaks: the evaluator keeps every batch's predictions. Usage: train.py SECONDS"""

import sys
import time
from typing import Any

import torch
from torch import nn

FEATURES, HIDDEN, CLASSES, BATCH = 64, 128, 4096, 32  # small, so that a busy machine keeps the pace
STEP_SECONDS = 0.1
MOST_KEPT = 1 << 30  # it is a demo, on a machine that someone is using


class Evaluator:
    def __init__(self) -> None:
        self.predictions: list[Any] = []

    def add(self, logits: Any) -> None:
        self.predictions.append(logits.detach())
        if len(self.predictions) * logits.nbytes >= MOST_KEPT:
            self.start_over("the demo keeps 1 GiB at most")

    def start_over(self, reason: str) -> None:
        print(f"{reason}: dropping the predictions, and leaking again", flush=True)
        self.predictions.clear()


def train(seconds: float) -> None:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    torch.set_num_threads(1)
    model = nn.Sequential(nn.Linear(FEATURES, HIDDEN), nn.ReLU(), nn.Linear(HIDDEN, CLASSES)).to(device)
    teacher = torch.randn(FEATURES, CLASSES, device=device)
    optimizer = torch.optim.AdamW(model.parameters())
    evaluator = Evaluator()
    print(f"training on {device}; Ctrl-C stops it", flush=True)
    start = time.monotonic()
    step = 0
    while time.monotonic() - start < seconds:
        step += 1
        try:
            inputs = torch.randn(BATCH, FEATURES, device=device)
            optimizer.zero_grad(set_to_none=False)
            loss = nn.functional.cross_entropy(model(inputs), (inputs @ teacher).argmax(1))
            loss.backward()
            optimizer.step()
            with torch.no_grad():
                evaluator.add(model(torch.randn(BATCH, FEATURES, device=device)))
            if step % 100 == 0:
                print(f"step {step}: loss {loss.item():.3f}", flush=True)
        except torch.OutOfMemoryError:  # on a card with under 1 GiB to spare
            evaluator.start_over("out of memory")
        time.sleep(max(0, start + step * STEP_SECONDS - time.monotonic()))


if __name__ == "__main__":
    try:
        train(float(sys.argv[1]))
    except KeyboardInterrupt:
        print("stopped")
