"""Finds the tensors, modules and optimizers that the collector knows."""

import gc
import weakref
from collections.abc import Iterator
from contextlib import suppress
from functools import wraps
from itertools import chain, compress
from typing import Any

from . import objects, torchapi
from .atomic import steps

Module: type = torchapi.torch.nn.Module
Optimizer: type = torchapi.torch.optim.Optimizer

_frozen: dict[int, "weakref.ref[Any]"] = {}  # modules and optimizers that gc.freeze() hid; never tensors


def scan() -> tuple[list[Any], list[Any], list[Any]]:
    """Tensors, modules and optimizers. Only at a safe point."""
    kinds = [objects.descendants(base) for base in (torchapi.TensorBase, Module, Optimizer)]
    found = list(_instances(set().union(*kinds)))
    found += [alive for reference in _frozen.values() if (alive := reference()) is not None]
    tensors, modules, optimizers = ([one for one in found if id(type(one)) in kind] for kind in kinds)
    return tensors, modules, optimizers


def is_frozen() -> bool:
    """Whether `scan` may miss tensors. Some interpreters freeze a few hundred objects of their own."""
    return gc.get_freeze_count() > 10_000


def _instances(kinds: set[int]) -> Iterator[Any]:
    """Lazy, so that the list of all objects lives and dies in the one C call that consumes this.

    While that list exists, a thread that is building a tuple would fail with SystemError.
    It is emptied by hand, because it contains itself: left to the collector, it would keep every tensor alive.
    """
    box: list[list[Any]] = []  # holds that list itself: a copy would cost two more passes over the heap
    fill, empty = map(box.append, steps(gc.get_objects)), map(list.clear, box)
    matches = compress(chain.from_iterable(box), map(kinds.__contains__, map(id, map(type, chain.from_iterable(box)))))
    return chain(filter(None, fill), matches, filter(None, empty))


def watch_freezes() -> None:
    freeze = gc.freeze

    @torchapi.uncompiled
    @wraps(freeze)
    def remember_and_freeze() -> None:
        with suppress(Exception):
            for key in [key for key, reference in _frozen.items() if reference() is None]:
                del _frozen[key]
            for one in list(_instances(objects.descendants(Module) | objects.descendants(Optimizer))):
                _frozen[id(one)] = weakref.ref(one)
        freeze()

    gc.freeze = remember_and_freeze
