"""The short, coarse history of one device that the analysis reads."""

from collections import deque
from dataclasses import replace

from ..analysis.records import Account, Census, DeviceInfo
from ..analysis.views import CensusPoint, DeviceView, Point

WINDOWS = 4
_POINTS_PER_WINDOW = 100
_CENSUSES_PER_WINDOW = 25
_HOLDERS = 32


class Trend:
    def __init__(self, window: float) -> None:
        self._window = window
        self._points: deque[Point] = deque()
        self._censuses: deque[CensusPoint] = deque()

    def add_sample(self, point: Point) -> None:
        step = self._window / _POINTS_PER_WINDOW
        if self._points and self._points[-1].time // step == point.time // step:
            last = self._points.pop()
            low, high = min(last.allocated_min, point.allocated_min), max(last.allocated_max, point.allocated_max)
            point = replace(point, allocated_min=low, allocated_max=high)
        self._points.append(point)
        while self._points[0].time < point.time - WINDOWS * self._window:
            self._points.popleft()

    def add_census(self, time: float, census: Census, account: Account) -> None:
        holders = [
            holder
            for holder in census.holders
            if holder.device == account.device and holder.category not in ("parameters", "gradients")
        ]
        kept = self._censuses
        if len(kept) > 1 and kept[-1].time - kept[-2].time < self._window / _CENSUSES_PER_WINDOW:
            kept.pop()  # it was there only as the latest
        kept.append(CensusPoint(time, census.scanned, census.partial, account, holders[:_HOLDERS]))
        while kept[0].time < time - WINDOWS * self._window:
            kept.popleft()

    def view(self, info: DeviceInfo, until: float, skew: float) -> DeviceView:
        points = [point for point in self._points if point.time <= until]
        censuses = [census for census in self._censuses if census.time <= until]
        if skew:
            points = [replace(point, time=point.time + skew) for point in points]
            censuses = [replace(census, time=census.time + skew) for census in censuses]
        return DeviceView(info, points, censuses)
