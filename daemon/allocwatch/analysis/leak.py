"""`leak`: a floor, or one holder, that keeps growing."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

from pydantic import JsonValue

from . import words
from .holdings import Holding, Holdings, Track, holding
from .notice import Notice, material
from .trend import DENSE, Rise, rises
from .views import CensusPoint, DeviceView, Point

LEAST_BYTES = 16 * words.MIB
LEAST_SHARE = 1 / 4000
MODEL = ("parameters", "gradients", "optimizer_state", "buffers")


@dataclass(frozen=True, slots=True)
class Leak:
    rise: Rise
    holder: Holding | None = None  # as in the latest census
    holder_gain: int = 0
    graph_root: Holding | None = None  # a suspect, where the growth itself has no holder
    model_copies: bool = False


def find_leak(device: DeviceView, now: float, window: float) -> Leak | None:
    least = material(device.info, LEAST_BYTES, LEAST_SHARE)
    held = Holdings(device.censuses)
    return next(_rising_floors(device, held, now, window, least), None) or next(
        _growing_holders(device, held, now, window, least), None
    )


def _rising_floors(device: DeviceView, held: Holdings, now: float, window: float, least: int) -> Iterator[Leak]:
    if device.points:
        series = [(point.time, point.allocated_min) for point in device.points]
    else:
        series = [(c.time, c.account.storage_bytes) for c in held.censuses if not c.partial]
    for rise in rises(series, now, window, least):
        peak_gain = _peak_gain(device.points, rise)
        # PyTorch's own peak sees between samples, so it can vouch for a floor that few samples landed on.
        vouched = rise.samples_on_floor >= 6 and 0.8 <= peak_gain / rise.nbytes <= 1.25
        if not (rise.beyond_chance or vouched):
            continue
        around = _around(held.censuses, rise)
        model_grew = _gain(around, MODEL) >= rise.nbytes / 2
        if model_grew and not _is_working(device.points, around):
            continue
        gain, track = _main_grower(held, rise, least)
        if track and gain >= rise.nbytes / 2:
            if not _accumulates(track, rise, peak_gain):
                continue
        elif not _unnamed_accumulates(around, rise, peak_gain, model_grew):
            continue
        if track and track[-1][1].named and gain >= rise.nbytes / 50 and _gain(around, ("unattributed",)) < gain:
            yield Leak(rise, track[-1][1], gain)
        else:
            yield Leak(rise, graph_root=None if model_grew else _lasting_root(around), model_copies=model_grew)


def _growing_holders(device: DeviceView, held: Holdings, now: float, window: float, least: int) -> Iterator[Leak]:
    """A census sees a holder apart from the sawtooth, however large that is."""
    for name in held.growers(least):
        track = held.track(name)
        latest = track[-1][1]
        if not latest.named or latest.category in MODEL:
            continue
        for rise in rises([(time, kept.nbytes) for time, kept in track], now, window, least):
            if (
                rise.beyond_chance
                and _accumulates(track, rise, _peak_gain(device.points, rise))
                and held.handed_over(rise.start, rise.end) < rise.nbytes / 2
            ):
                yield Leak(rise, latest, rise.nbytes)


def _peak_gain(points: Sequence[Point], rise: Rise) -> int:
    peaks = [point.allocated_peak for point in points if rise.start <= point.time <= rise.end]
    return peaks[-1] - peaks[0] if peaks else 0


def _around(censuses: Sequence[CensusPoint], rise: Rise) -> list[CensusPoint]:
    """The censuses since the rise began, and the one before if they are too few to compare."""
    since = [census for census in censuses if census.time >= rise.start]
    return since if len(since) >= 2 else list(censuses[-2:])


def _gain(censuses: Sequence[CensusPoint], buckets: Sequence[str]) -> int:
    totals = [sum(n for bucket, n in census.account.account.items() if bucket in buckets) for census in censuses]
    return _lasting_gain(totals)


def _lasting_gain(values: Sequence[int]) -> int:
    """Between the least of the first few and of the last few, so that one census in mid-step does not count."""
    few = min(max(len(values) // 4, 1), 3)
    return min(values[-few:]) - min(values[:few]) if values else 0


def _is_working(points: Sequence[Point], censuses: Sequence[CensusPoint]) -> bool:
    """A model that is being loaded keeps most of the blocks that it asks for. A job at work keeps few."""
    during = [point.allocations for point in points if censuses[0].time <= point.time <= censuses[-1].time]
    kept = censuses[-1].account.storages - censuses[0].account.storages
    return bool(during) and during[-1] - during[0] > 10 * max(kept, 1)


def _since(track: Track, rise: Rise) -> list[Holding]:
    since = [kept for time, kept in track if time >= rise.start]
    return since if len(since) >= 2 else [kept for _, kept in track[-2:]]


def _main_grower(held: Holdings, rise: Rise, least: int) -> tuple[int, Track]:
    best: tuple[int, Track] = (0, [])
    for name in held.growers(least // 16):
        values = [kept.nbytes for kept in _since(held.track(name), rise)]
        falls = sum(after < before for before, after in pairwise(values))
        if falls <= len(values) // 5 and (gain := _lasting_gain(values)) > best[0]:
            best = (gain, held.track(name))
    return best


def _accumulates(track: Track, rise: Rise, peak_gain: int) -> bool:
    """More storages is a leak. The same ones, larger, is a larger batch, unless it has the marks of `torch.cat`."""
    since = _since(track, rise)
    if _lasting_gain([kept.storages for kept in since]) >= min(2, len(since) - 1):
        return True
    return since[-1].category != "autograd" and rise.steps >= 8 and peak_gain <= 2.5 * rise.nbytes


def _unnamed_accumulates(censuses: Sequence[CensusPoint], rise: Rise, peak_gain: int, model_grew: bool) -> bool:
    """With no one holder to ask, growth in a few steps needs other evidence."""
    more_storages = _lasting_gain([census.account.storages for census in censuses]) >= rise.steps - 1
    if more_storages:
        return rise.steps >= (4 if model_grew else 5)
    explained = _gain(censuses, ("autograd", "other_tensors")) >= rise.nbytes / 2
    return rise.steps >= (DENSE if explained else 5) and peak_gain <= (1.25 if explained else 2.5) * rise.nbytes


def _lasting_root(censuses: Sequence[CensusPoint]) -> Holding | None:
    """Where torch hides saved tensors, a kept graph shows only as a holder that always has a graph."""
    if not censuses:
        return None
    roots = [{row.holder for row in census.holders if row.graph_root_bytes is not None} for census in censuses]
    lasting = [name for name in sorted(roots[-1]) if sum(name in each for each in roots) >= 0.8 * len(roots)]
    suspects = [kept for name in lasting if (kept := holding(name, censuses[-1].holders)).named]
    return max(suspects, key=lambda kept: kept.storages, default=None)


def describe_leak(leak: Leak) -> Notice:
    rise, holder = leak.rise, leak.holder
    summary = f"Memory that is never freed grew by {words.size(rise.nbytes)} in {words.duration(rise.seconds)}"
    summary += f" ({words.rate(rise.rate)})."
    evidence: dict[str, JsonValue] = {
        "bytes_per_second": rise.rate,
        "grown_bytes": rise.nbytes,
        "since": rise.start,
        "until": rise.end,
        "still_growing": rise.ongoing,
    }
    if holder:
        summary += f" `{holder.name}` holds {words.size(holder.nbytes)} in {words.count(holder.storages, 'storage')}"
        evidence |= {
            "holder": holder.name,
            "category": holder.category,
            "holder_bytes": holder.nbytes,
            "holder_storages": holder.storages,
        }
        if holder.graph_root_bytes is not None:
            summary += f", through the autograd graph of a {holder.graph_root_bytes:,}-byte tensor"
            evidence["graph_root_bytes"] = holder.graph_root_bytes
        summary += "." if leak.holder_gain >= rise.nbytes / 2 else ", and is the fastest of several that grow."
    elif leak.model_copies:
        summary += " The growth is in parameters and what goes with them."
        evidence["category"] = "parameters"
    elif root := leak.graph_root:
        summary += f" No visible tensor accounts for it, but `{root.name}` keeps an autograd graph alive."
        evidence |= {"suspect": root.name, "graph_root_bytes": root.graph_root_bytes}
    return Notice("leak", summary, _advice(leak), evidence)


def _advice(leak: Leak) -> str:
    if holder := leak.holder:
        if holder.category == "autograd" or holder.graph_root_bytes is not None:
            return f"Call .detach() or .item() on what goes into `{holder.name}`: it keeps every step's graph alive."
        if holder.unviewed_bytes >= holder.nbytes / 2:
            return f"Call .clone() on the slices that go into `{holder.name}`: each keeps its whole tensor alive."
        return f"Clear or bound `{holder.name}`, or keep only what you need of it, off the device."
    if leak.model_copies:
        return "Copies of a model are piling up. Drop the old ones, or keep them on the CPU."
    if leak.graph_root:
        return f"If `{leak.graph_root.name}` outlives a step, call .detach() or .item() on what goes into it."
    return (
        "No holder was named. Compare two censuses (storages/diff), or capture `memory_history` to see who allocates."
    )
