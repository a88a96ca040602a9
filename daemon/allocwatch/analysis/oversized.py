"""`oversized_view`: small views that keep large storages alive."""

from . import words
from .notice import Notice, material
from .records import Holder
from .views import CensusPoint, DeviceView

LEAST_BYTES = 64 * words.MIB
LEAST_SHARE = 1 / 1000


def _rows(census: CensusPoint) -> list[Holder]:
    """What autograd saves is not the user's to clone."""
    return [row for row in census.holders if row.oversized_bytes and row.category != "autograd"]


def _unviewed(row: Holder) -> int:
    return row.oversized_bytes - row.oversized_viewed_bytes


def find_oversized_views(device: DeviceView, window: float) -> Notice | None:
    least = material(device.info, LEAST_BYTES, LEAST_SHARE)
    enough = 3 if device.points else 6
    run: list[CensusPoint] = []
    for census in reversed(device.censuses):
        if census.scanned and sum(map(_unviewed, _rows(census))) >= least:
            run.append(census)
            if len(run) >= enough and run[0].time - census.time >= window:
                return _describe(run[0], census.time) if _never_freed(device, run) else None
        elif census.scanned and not census.partial:
            break
    return None


def _never_freed(device: DeviceView, run: list[CensusPoint]) -> bool:
    """Every census may have caught a view that each step makes and drops. Then the floor has no room for it."""
    pinned = min(sum(row.oversized_bytes for row in _rows(census)) for census in run)
    weights = min(
        census.account.account.get("parameters", 0) + census.account.account.get("optimizer_state", 0) for census in run
    )
    return all(point.allocated_min >= pinned + weights for point in device.points if point.time > run[-2].time)


def _describe(census: CensusPoint, since: float) -> Notice:
    rows = _rows(census)
    worst = max(rows, key=_unviewed)
    pinned, viewed = sum(row.oversized_bytes for row in rows), sum(row.oversized_viewed_bytes for row in rows)
    where = f"`{worst.holder}`" + (f" and {words.count(len(rows) - 1, 'other holder')}" if len(rows) > 1 else "")
    return Notice(
        "oversized_view",
        f"{words.size(viewed)} of views, in {where}, keep {words.size(pinned)} alive.",
        f"Call .clone() on the slices that go into `{worst.holder}`, so that the rest of each tensor can be freed.",
        {"holder": worst.holder, "storage_bytes": pinned, "viewed_bytes": viewed, "since": since},
    )
