"""The dashboards' JSON, and their queries on a real Prometheus that scraped scenarios on the simulator."""

import json
import re
import time

import httpx
import pytest

from grafana import generate, workload
from tests.deploy.tools import CHART
from tests.support.machine import MIB, ROOT
from tests.support.prometheus import Prometheus
from tests.support.rig import FAST, Rig
from tests.support.waiting import eventually, wait_for

BOARDS = {
    path.stem.removeprefix("allocwatch-"): json.loads(path.read_text())
    for path in sorted((ROOT / "grafana/dashboards").glob("*.json"))
}
PANELS = [(name, panel) for name, board in BOARDS.items() for panel in board["panels"] if panel["type"] != "row"]
ANNOTATIONS = BOARDS["workload"]["annotations"]["list"]
# The same process name in another pod shows whether a query keeps to its own.
CHOSEN = {
    "workload": {"namespace": "ml", "pod": "train", "process": ".*"},
    "fleet": {"namespace": ".*", "pod": ".*", "process": ".*"},
}
LEAK = """
    kept = []
    for _ in range(3000):
        kept.append(block(2))
        time.sleep(0.1)
"""


def title(value):
    return value if isinstance(value, str) else value.get("title") or value["name"]


@pytest.mark.parametrize("folder", generate.FOLDERS, ids=["grafana", "chart"])
def test_the_committed_json_is_the_generators(folder):
    assert {path.name: path.read_text() for path in folder.iterdir()} == generate.render(), "run `make dashboards`"


@pytest.mark.parametrize(("board", "panel"), PANELS, ids=title)
def test_a_panel_has_a_unit_a_description_and_the_chosen_datasource(board, panel):
    assert panel["description"]
    assert panel["fieldConfig"]["defaults"]["unit"]
    assert {each["datasource"]["uid"] for each in [panel, *panel["targets"]]} == {"${datasource}"}


@pytest.fixture(scope="module")
def prometheus():
    """Three pods. In `train`, rank 0 holds a model, rank 1 leaks, rank 2 died of an OOM, and rank 3 was killed."""
    with Rig() as train, Rig() as idle, Rig() as cpu:
        sidecars = {"train": train.sidecar(*FAST), "idle": idle.sidecar(*FAST), "cpu": cpu.sidecar(*FAST, nvml=False)}
        targets = {sidecar.url: {"namespace": "ml", "pod": name} for name, sidecar in sidecars.items()}
        server = Prometheus(train, targets, sorted((CHART / "rules").iterdir()))
        train.job(LEAK, env={"RANK": "1"})
        train.scenario("frozen_heap", env={"RANK": "0"})
        train.scenario("oom_and_die", env={"RANK": "2"})
        killed = train.job("held = block(1); pause()", env={"RANK": "3"})
        idle.scenario("healthy_large_cache", 1, env={"RANK": "0"})
        cpu.job("model = nn.Linear(512, 512, bias=False); pause()", cuda=False)
        wait_for(lambda: sidecars["train"].series("allocwatch_allocated_bytes", process="rank3"), timeout=120)
        killed.kill()
        wait_for(lambda: server.query('pod:allocwatch_oom_forecast_seconds:min{pod="train"}'), timeout=120)
        yield server


def ask(prometheus, target, chosen):
    """Run a query as Grafana would. Returns the labels and the last value of each series."""
    variables = chosen | {"__rate_interval": "1m", "__range": "1h"}
    expression = re.sub(r"\$(\w+)", lambda match: variables[match[1]], target["expr"])
    if target.get("instant"):
        return [(each["metric"], float(each["value"][1])) for each in prometheus.query(expression)]
    window = {"query": expression, "start": time.time() - 10, "end": time.time(), "step": 1}
    answer = httpx.get(prometheus.url + "/api/v1/query_range", params=window, trust_env=False, verify=False).json()
    assert answer["status"] == "success", answer
    return [(each["metric"], float(each["values"][-1][1])) for each in answer["data"]["result"]]


@pytest.mark.parametrize(("board", "panel"), PANELS, ids=title)
def test_each_query_returns_data_with_the_labels_of_its_legend(prometheus, board, panel):
    for target in panel["targets"]:
        series = wait_for(lambda target=target: ask(prometheus, target, CHOSEN[board]), 30, target["expr"])
        for labels, _ in series:
            assert set(re.findall(r"{{(\w+)}}", target["legendFormat"])) <= labels.keys()
        assert ask(prometheus, target, CHOSEN[board] | {"pod": "absent"}) == []


@pytest.mark.parametrize("annotation", ANNOTATIONS, ids=title)
def test_an_annotation_is_at_its_incidents_time_in_milliseconds(prometheus, annotation):
    ((labels, when),) = wait_for(lambda: ask(prometheus, annotation, CHOSEN["workload"]))
    assert labels["process"] == {"OOM": "rank2", "Died": "rank3"}[annotation["name"]]
    assert 0 < time.time() - when / 1000 < 600


@pytest.mark.parametrize("board", BOARDS)
def test_each_variable_offers_choices(prometheus, board):
    def choices(variable):
        series, label = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]).groups()
        return {labels[label] for labels, _ in ask(prometheus, {"expr": series}, CHOSEN["workload"])}

    datasource, namespace, pod, process = BOARDS[board]["templating"]["list"]
    assert (datasource["type"], datasource["query"]) == ("datasource", "prometheus")
    assert choices(namespace) == {"ml"}
    assert choices(pod) == {"train", "idle", "cpu"}
    assert choices(process) >= {"rank0", "rank1"}


def account(prometheus, **chosen):
    first = BOARDS["workload"]["panels"][0]
    answers = {each["legendFormat"]: ask(prometheus, each, CHOSEN["workload"] | chosen) for each in first["targets"]}
    return {legend: series[0][1] for legend, series in answers.items() if series}


def test_the_first_panel_stacks_every_bucket_up_to_reserved_under_the_capacity(prometheus):
    def check():
        lines = account(prometheus, process="rank0")
        assert lines.pop("card capacity") == 8192 * MIB
        assert lines.pop("outside the allocator") == 300 * MIB
        (reserved,) = prometheus.query('sum(allocwatch_reserved_bytes{pod="train", process="rank0"})')
        assert sum(lines.values()) == float(reserved["value"][1])

    eventually(check)
    exported = {each["metric"]["bucket"] for each in prometheus.query("allocwatch_account_bytes")}
    assert exported == workload.BUCKET_COLOURS.keys()


def test_the_first_panel_shows_cpu_tensors_where_there_is_no_card(prometheus):
    wait_for(lambda: account(prometheus, pod="cpu")["parameters"] == MIB)
    assert "card capacity" not in account(prometheus, pod="cpu")


def test_the_fleet_ranks_the_right_pods(prometheus):
    def ranking(name):
        (panel,) = (panel for panel in BOARDS["fleet"]["panels"] if panel["title"] == name)
        return {labels["pod"]: value for labels, value in ask(prometheus, panel["targets"][0], CHOSEN["fleet"])}

    def check():
        headroom = ranking("Least headroom")
        assert headroom.keys() == {"idle", "train"}
        assert headroom["idle"] == (8192 - 300 - 6000) * MIB
        assert ranking("Soonest OOM").keys() == {"train"}
        assert ranking("Reserved and never used")["idle"] == 0, "its cache was all in use once"

    eventually(check)
