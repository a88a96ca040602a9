import time

import pytest

from tests.support.rig import Rig
from tests.support.waiting import wait_for
from tests.support.wire_client import WireClient

FIELD = "allocated_bytes.all.current"


@pytest.fixture(scope="module")
def sidecar():
    """With one process, which has exited, and whose allocated bytes had one spike and one dip."""
    with Rig(simulated=False) as rig:
        sidecar = rig.sidecar("--interval", "10ms")
        client = WireClient(rig.dir, stats={FIELD: 50, "num_ooms": 0})
        for value in (50, 900, 50, 1, 50):
            client.stats[FIELD] = value
            wait_for(lambda value=value: sidecar.process()["devices"][0]["stats"][FIELD] == value)
        client.close()
        wait_for(lambda: sidecar.processes("exited"))
        yield sidecar


def test_thinning_keeps_each_steps_extremes(sidecar):
    (every,) = sidecar.get("/processes/train/history", fields=FIELD)["series"]
    assert every["min"] == every["max"] and set(every["min"]) == {1, 50, 900} and every["time"] == sorted(every["time"])
    (thinned,) = sidecar.get("/processes/train/history", fields=" Allocated_Bytes ", step="1 H")["series"]
    assert len(thinned["time"]) <= 2 and (min(thinned["min"]), max(thinned["max"])) == (1, 900)


def test_ranges(sidecar):
    (every,) = sidecar.get("/processes/train/history", fields=FIELD)["series"]
    spike = every["time"][every["max"].index(900)]
    (after,) = sidecar.get("/processes/train/history", fields=FIELD, since=spike)["series"]
    (before,) = sidecar.get("/processes/train/history", fields=FIELD, since="-1h", until=spike - 1e-4)["series"]
    assert before["max"] + after["max"] == every["max"] and after["max"][0] == 900
    assert sidecar.get("/processes/train/history", since=time.time() + 100)["series"] == []


def test_an_exited_process_has_no_series_and_was_no_incident(sidecar):
    assert 'process="train"' not in sidecar.scrape()
    assert sidecar.metric("allocwatch_processes", state="exited") == 1
    assert sidecar.incidents() == []


@pytest.mark.parametrize(
    ("path", "status", "parameter"),
    [
        ("/processes/train/history?since=yesterday", 422, "since"),
        ("/processes/train/history?since=nan", 422, "since"),
        ("/processes/train/history?until=1e300", 422, "until"),
        ("/processes/train/history?since=20&until=10", 422, "since"),
        ("/processes/train/history?step=0", 422, "step"),
        ("/processes/train/history?step=-1s", 422, "step"),
        ("/processes/train/history?fields=nope", 422, "fields"),
        ("/processes/train/storages?limit=0", 422, "limit"),
        ("/processes/train/storages?limit=many", 422, "limit"),
        ("/processes/train/storages?at=noon", 422, "at"),
        ("/processes/train/storages/diff?since=x", 422, "since"),
        ("/processes/train/threads?at=" + "1" * 50, 422, "at"),
        ("/processes/nobody/memory", 404, "id"),
        ("/incidents/nothing", 404, "id"),
    ],
)
def test_a_bad_query_names_its_parameter(sidecar, path, status, parameter):
    response = sidecar.http.get("/api/v1" + path)
    assert (response.status_code, response.json()["detail"].partition(":")[0]) == (status, parameter)
