"""The Fleet dashboard: which pods need attention. It reads the recording rules."""

from grafana_foundation_sdk.builders import table, timeseries
from grafana_foundation_sdk.models import dashboard as model

from .parts import SELECTED, board, graph, listing, stacked

PODS = 'namespace=~"$namespace", pod=~"$pod"'
# The rules sum over processes, so the process variable picks the pods that run such a process.
WITH_PROCESS = f"and on (namespace, pod) allocwatch_process_info{{{SELECTED}}}"
ROWS = 20


def recorded(series: str) -> str:
    return f"{series}{{{PODS}}} {WITH_PROCESS}"


def rankings() -> list[table.Panel]:
    return [
        listing(
            "Least headroom",
            "The limit less the last hour's peak, on each pod's tightest device.",
            f"bottomk({ROWS}, min by (namespace, pod) ({recorded('pod:allocwatch_headroom_bytes:min')}))",
            column="headroom",
            unit="bytes",
            descending=False,
            empty="No limit is known",
            span=8,
        ),
        listing(
            "Soonest OOM",
            "The time until the peak meets the limit. A pod is listed only while its memory grows.",
            f"bottomk({ROWS}, min by (namespace, pod) ({recorded('pod:allocwatch_oom_forecast_seconds:min')}))",
            column="time to OOM",
            unit="s",
            descending=False,
            empty="Nothing is growing",
            span=8,
        ),
        listing(
            "Reserved and never used",
            "Reserved bytes above the last hour's peak of allocated bytes. No other process can have them.",
            f"topk({ROWS}, max by (namespace, pod) ({recorded('pod:allocwatch_never_used_bytes:sum')}))",
            column="never used",
            unit="bytes",
            descending=True,
            empty="No GPU process",
            span=8,
        ),
    ]


def troubles() -> list[table.Panel]:
    ooms = f'allocwatch_last_incident_timestamp_seconds{{{SELECTED}, kind="oom", outcome!="pending"}}'
    return [
        listing(
            "Findings",
            "How many devices in each pod have each finding now.",
            f"max by (namespace, pod, kind) ({recorded('pod_kind:allocwatch_finding:count')})",
            column="devices",
            unit="none",
            descending=True,
            empty="No findings",
            span=12,
        ),
        listing(
            "Latest OOMs",
            "OOMs that a scrape saw in this time range, including those of pods that have gone.",
            f"1000 * topk({ROWS}, max by (namespace, pod, cause, outcome) (last_over_time({ooms}[$__range])))",
            column="when",
            unit="dateTimeAsIso",
            descending=True,
            empty="None",
            span=12,
        ),
    ]


def totals() -> list[timeseries.Panel]:
    sidecars = f'up{{job="allocwatch", {PODS}}}'
    return [
        graph(
            "Reserved and allocated",
            "The selected pods together.",
            "bytes",
            {
                "reserved": f"sum({recorded('pod:allocwatch_reserved_bytes:sum')})",
                "allocated": f"sum({recorded('pod:allocwatch_allocated_bytes:sum')})",
            },
        ),
        stacked(
            graph(
                "Sidecars",
                "Labelled pods whose sidecar answers, and those whose sidecar is missing or down.",
                "none",
                {"answering": f"sum({sidecars})", "missing": f"sum(1 - {sidecars})"},
            )
        ).decimals(0),
    ]


def build() -> model.Dashboard:
    fleet = board("allocwatch-fleet", "allocwatch / Fleet", "Which pods need attention.", many_pods=True)
    for ranking in rankings() + troubles():
        fleet.with_panel(ranking)
    for total in totals():
        fleet.with_panel(total)
    return fleet.build()
