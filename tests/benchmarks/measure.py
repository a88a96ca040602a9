"""A row of the table, and the instruments."""

import http.client
import statistics
import time
from dataclasses import dataclass

from tests.support.machine import has_real_card
from tests.support.rig import Rig

_SCALES = {"us": 1e6, "ms": 1e3, "s": 1, "MiB": 2**-20}


@dataclass
class Row:
    """`target` bounds the ratio, or with no baseline the figure itself. A row with none is for comparison."""

    what: str
    measured: float
    baseline: float | None
    unit: str
    target: float | None = None
    percent: bool = False

    @property
    def figure(self):
        return self.measured if self.baseline is None else self.measured / self.baseline

    @property
    def missed(self):
        return self.target is not None and self.figure > self.target

    def __str__(self):
        def amount(value):
            return "" if value is None else f"{float(f'{value * _SCALES[self.unit]:.3g}'):,g} {self.unit}"

        def ratio(value):
            return f"{100 * value:.3g}%" if self.percent else f"{value:.3g}x"

        show = amount if self.baseline is None else ratio
        verdict = ["", ""] if self.target is None else [show(self.target), "MISSED" if self.missed else "holds"]
        cells = [amount(self.measured), amount(self.baseline), ratio(self.figure) if self.baseline else "", *verdict]
        return f"| {' | '.join([self.what, *cells])} |"


def rig():
    return Rig(simulated=not has_real_card(), GPUSIM_MEMORY_MIB="40960")


def latencies(*urls, rounds=200):
    """The median time to fetch each, taken in turns so that the machine's moods fall on all alike."""
    places = [url.removeprefix("http://").partition("/") for url in urls]
    clients = [(http.client.HTTPConnection(address), "/" + path, []) for address, _, path in places]
    for _ in range(rounds):
        for client, path, times in clients:
            start = time.perf_counter()
            client.request("GET", path)
            response = client.getresponse()
            body = response.read()
            times.append(time.perf_counter() - start)
            assert response.status == 200, body
    for client, _, _ in clients:
        client.close()
    return [statistics.median(times) for _, _, times in clients]
