"""Ten times the usual size, beside the usual size."""

import statistics
import time
from itertools import islice
from pathlib import Path

from tests.support import usage
from tests.support.waiting import wait_for

from .measure import Row, latencies, rig
from .recording import HOUR, Replay, recorded

TARGET = 12


def processes():
    recorded()
    with rig() as large, rig() as usual:
        sidecars = []
        for one, count in ((large, 80), (usual, 8)):
            sidecars.append(one.sidecar("--interval", "200ms", "--trend-window", "10s", nvml=False))
            for rank in range(count):
                Replay(one.dir, rank, count, HOUR)
                sidecars[-1].census(f"rank{rank}", limit=1)
        time.sleep(40)  # until the trends are full
        before = [usage.cpu_seconds(sidecar.pid) for sidecar in sidecars]
        time.sleep(20)
        cpu = [usage.cpu_seconds(sidecar.pid) - start for sidecar, start in zip(sidecars, before, strict=True)]
        yield Row("80 processes: sidecar CPU", *cpu, "s", TARGET)
        times = latencies(*(sidecar.url + "/metrics" for sidecar in sidecars), rounds=40)
        yield Row("80 processes: `/metrics`", *times, "ms", TARGET)
        yield Row("80 processes: sidecar RSS", *(usage.memory(sidecar.pid) for sidecar in sidecars), "MiB", TARGET)


def storages():
    pauses, growths = [], []
    for count in (50_000, 5_000):
        with rig() as one:
            sidecar = one.sidecar()
            job = one.job(f"kept = [torch.empty(256, device='cuda') for _ in range({count})]\npause()")
            job.facts()
            Path(f"/proc/{job.pid}/clear_refs").write_text("5")  # resets the peak
            before = usage.memory(job.pid)
            taken = (sidecar.census(limit=1) for _ in range(8))  # one that runs out of time asks for more
            censuses = list(islice((census for census in taken if not census["partial"]), 3))
            assert [census["total_storages"] for census in censuses] == [count] * 3
            pauses.append(statistics.median(census["pause_seconds"] for census in censuses))
            growths.append(usage.memory(job.pid, "VmHWM") - before)
    yield Row("50,000 storages: census pause", *pauses, "ms", TARGET)
    yield Row("50,000 storages: the job's added peak RSS", *growths, "MiB", TARGET)


def history():
    recorded()
    with rig() as large, rig() as usual:
        sidecars = [one.sidecar("--interval", "1ms", nvml=False) for one in (large, usual)]
        replays = [Replay(large.dir, 0, 1, 10 * HOUR), Replay(usual.dir, 0, 1, HOUR)]
        for replay in reversed(replays):
            wait_for(lambda replay=replay: replay.done, 600)
            replay.close()
        times = latencies(*(sidecar.url + "/api/v1/processes/rank0/history" for sidecar in sidecars), rounds=20)
        yield Row("ten hours of history: a query of it all", *times, "ms", TARGET)
        rings = [sidecar.metric("allocwatch_ring_bytes") for sidecar in sidecars]
        yield Row("ten hours of history: the ring", *rings, "MiB", TARGET)
