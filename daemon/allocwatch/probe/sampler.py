"""Answers a request for a sample. This is the hot path."""

import os
from array import array
from contextlib import suppress
from time import monotonic
from typing import Any

from . import torchapi, wire
from .allocator import Allocator, flatten
from .device import DeviceReader
from .identity import Identity
from .relay import NvmlRelay

_PAGE = os.sysconf("SC_PAGE_SIZE")
_SLOW_SAMPLES = 10  # what seldom changes is read once in so many samples,
_SLOW_SECONDS = 0.5  # and no more often than this


class Sampler:
    def __init__(self, allocator: Allocator, identity: Identity, nvml: NvmlRelay) -> None:
        self.storage_errors = 0
        self._allocator, self._identity, self._nvml = allocator, identity, nvml
        self._statm = -1
        with suppress(OSError):
            self._statm = os.open("/proc/self/statm", os.O_RDONLY)
        self.restart(guarded=False)

    def restart(self, *, guarded: bool) -> None:
        """Begin anew, for a sidecar that knows nothing yet."""
        self._guarded = guarded
        self._readers: list[DeviceReader] = []
        self._unused: list[int] | None = None
        self._infos: dict[tuple[int, int], dict[str, Any]] = {}
        self._facts: dict[str, Any] = {}
        self._host: dict[Any, Any] | None = None
        self._host_values = b""
        self._slow_at, self._countdown = 0.0, 0
        self._cap_changes = self._allocator.cap_changes

    def close(self) -> None:
        with suppress(OSError):
            os.close(self._statm)

    def rss(self) -> int | None:
        try:
            return int(os.pread(self._statm, 64, 0).split(None, 2)[1]) * _PAGE
        except OSError:
            return None

    def sample(self) -> bytes:
        """A SAMPLE frame, after a new layout if anything but values has changed."""
        now = monotonic()
        changed = self._unused != [] and torchapi.cuda_is_initialized() and self._find_devices()
        self._countdown -= 1
        if self._cap_changes != self._allocator.cap_changes:
            self._cap_changes, changed = self._allocator.cap_changes, True
        if changed or (self._countdown <= 0 and now >= self._slow_at):
            self._slow_at, self._countdown = now + _SLOW_SECONDS, _SLOW_SAMPLES if self._readers else 0
            changed |= self._read_slow()
        values = (self.rss() or wire.ABSENT).to_bytes(8, "little", signed=True) + self._host_values
        for reader in self._readers:
            values += reader.read(now)
            changed |= reader.changed
        return (self._layout() if changed else b"") + wire.frame(wire.SAMPLE, values)

    def oom_counts(self) -> dict[int, int]:
        """Of each device, as of the last sample."""
        counts = {}
        for reader in self._readers:
            count = dict(zip(reader.keys, array("q", reader.values), strict=False)).get("num_ooms", wire.ABSENT)
            if count != wire.ABSENT:
                counts[reader.index] = count + (reader.carried or {}).get("num_ooms", 0)
        return counts

    def _find_devices(self) -> bool:
        if self._unused is None:
            self._unused = list(range(torchapi.device_count()))
        new = list(filter(torchapi.has_context, self._unused))
        for index in new:
            self._unused.remove(index)
            self._readers.append(DeviceReader(self._allocator, index, guarded=self._guarded))
            self._readers.sort(key=lambda reader: reader.index)
        return bool(new)

    def _read_slow(self) -> bool:
        host = torchapi.host_stats() if self._readers else {}
        if host != self._host:
            self._host, self._host_values = host, array("q", flatten(host).values()).tobytes()
            self._host_keys = list(flatten(host))
        before, self._facts = self._facts, {
            "process": self._identity.describe(),
            "helper": self._identity.is_helper(),
            "allocator": self._allocator.describe() if self._readers else None,
            "host_keys": self._host_keys,
            "storage_errors": self.storage_errors,
        }  # fmt: skip
        return self._facts != before

    def _layout(self) -> bytes:
        keys = [(reader.index, self._cap_changes) for reader in self._readers]
        self._infos = {key: self._infos.get(key) or self._allocator.describe_device(key[0]) for key in keys}
        devices = [
            {"info": self._nvml.with_foreign_pids(info), **reader.describe()}
            for reader, info in zip(self._readers, self._infos.values(), strict=True)
        ]
        return wire.message("layout", devices=devices, **self._facts)
