"""What the sidecar costs, beside a bare FastAPI app."""

import sys
from pathlib import Path

from tests.support import usage
from tests.support.waiting import wait_for

from .measure import Row, latencies, rig
from .recording import HOUR, Replay, recorded

BARE = [sys.executable, Path(__file__).with_name("bare_app.py")]
# The defaults, fifty times as fast. A census every four minutes is what `auto` takes of GPT-2 while it leaks.
AN_HOUR = ("--interval", "20ms", "--trend-window", "12s", "--census-interval", "4.8s")


def rss():
    recorded()
    with rig() as one:
        sidecar, bare = one.sidecar(*AN_HOUR, nvml=False), one.start(BARE)
        ranks = [Replay(one.dir, rank, 8, HOUR) for rank in range(8)]
        wait_for(lambda: sidecar.scrape() and all(rank.done for rank in ranks), 600, every=0.3)
        for path in ("history", "memory", "storages", "storages/diff", "threads?at=0s"):
            for process in sidecar.processes():
                sidecar.get(f"/processes/{process['id']}/{path}")
        latencies(bare.facts()["url"] + "/healthz")
        yield Row("sidecar RSS, 8 processes, an hour of history", *map(usage.memory, (sidecar.pid, bare.pid)), "MiB", 2)


def scrape():
    recorded()
    with rig() as one:
        sidecar = one.sidecar("--interval", "1s", nvml=False)
        for rank in range(8):
            Replay(one.dir, rank, 8, HOUR)
            sidecar.census(f"rank{rank}", limit=1)
        wait_for(lambda: sidecar.metric("allocwatch_nvml_up"))
        (one.root / "scrape").write_text(text := sidecar.scrape())
        bare = one.start([*BARE, one.root / "scrape"])
        series = sum(not line.startswith("#") for line in text.splitlines())
        times = latencies(sidecar.url + "/metrics", bare.facts()["url"] + "/metrics")
        yield Row(f"`/metrics`, 8 processes, {series} series", *times, "ms", 1)
