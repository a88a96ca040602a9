"""Pods as the API server admitted them, run as separate processes and users on the simulator."""

import json
import os
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import httpx
import pytest
import yaml

from tests.deploy.cluster import container, pod
from tests.deploy.discovery import DiscoveringPrometheus
from tests.deploy.kubelet import Kubelet
from tests.deploy.tools import IMAGE, unavailable
from tests.support.machine import ROOT, SCENARIOS, free_port, simulator
from tests.support.programs import Api
from tests.support.waiting import wait_for

PATH = f"{Path(sys.executable).parent}:/usr/bin:/bin"
OOM_AND_DIE = ["python", str(SCENARIOS), "oom_and_die"]
TOKEN = "open-sesame-0123456789"


@pytest.fixture(scope="module", autouse=True)
def privileges():
    trial = [
        "unshare",
        "--mount",
        "--pid",
        "--fork",
        "setpriv",
        "--reuid=65532",
        sys.executable,
        "-c",
        "import allocwatch",
    ]
    if os.geteuid() or subprocess.run(trial, capture_output=True).returncode:
        unavailable("needs root, namespaces, and a Python and a checkout that other users can read")


@pytest.fixture(scope="module")
def port():
    return free_port()


@pytest.fixture(scope="module")
def jobs(cluster, port):
    sidecar = {"host": "127.0.0.1", "port": port, "linger": "2m"}
    return cluster.install("jobs", sidecar=sidecar, podMonitor={"interval": "1s"})


@pytest.fixture(scope="module")
def guarded(cluster, port):
    return cluster.install("guarded", sidecar={"host": "127.0.0.1", "port": port}, token={"secretName": "api"})


@pytest.fixture
def boot(tmp_path):
    """Run a pod's init containers. Returns its kubelet and its sidecar, which has neither the cards nor NVML."""
    kubelets = []

    def boot(admitted, workload_env=None, secrets=None):
        (own,) = admitted["spec"]["containers"]
        ours = admitted["spec"]["initContainers"][0]["image"]
        assert ours.startswith(IMAGE)
        images = {ours: {"PATH": PATH}, own["image"]: {"PATH": PATH} | simulator() | (workload_env or {})}
        kubelet = Kubelet(admitted, tmp_path, images, secrets or {})
        kubelets.append(kubelet)
        assert kubelet.start("allocwatch-install").wait() == 0
        sidecar = kubelet.start("allocwatch")
        sidecar.wait_for_log("serving ")
        return kubelet, sidecar

    yield boot
    for kubelet in kubelets:
        kubelet.close()


def test_an_oom_becomes_an_incident_that_outlives_the_pod(cluster, jobs, port, boot, rig):
    wanted = pod(container(command=OOM_AND_DIE), annotations={"allocwatch/incidents-claim": "kept"})
    wanted["spec"]["securityContext"]["fsGroup"] = 2000
    kubelet, sidecar = boot(cluster.admit(wanted, jobs))
    api = Api(f"http://127.0.0.1:{port}")

    assert kubelet.start("train").wait() == 1
    sidecar.terminate()  # at once, as when a Job's container ends

    incident = api.incident()
    assert (incident["kind"], incident["cause"], incident["requested_bytes"]) == ("oom", "request_too_large", 64 << 30)
    with pytest.raises(subprocess.TimeoutExpired):
        sidecar.wait(timeout=1)
    scrapes = []

    def scraped_to_its_end():
        with suppress(httpx.TransportError):
            scrapes.append(api.scrape())
        return sidecar.process.poll() is not None

    wait_for(scraped_to_its_end)  # well before the two minutes that it may linger
    assert sidecar.wait() == 0
    assert 'outcome="fatal"' in scrapes[-1]

    assert incident["id"] in sidecar.log.read_text()
    explained = rig.cli("explain", "--dir", kubelet.volumes["allocwatch-incidents"] / "train")
    assert incident["id"] in explained.stdout, explained.stderr


def test_a_claim_that_the_sidecar_cannot_write_costs_only_the_files(cluster, jobs, port, boot):
    no_group = pod(container(command=OOM_AND_DIE), annotations={"allocwatch/incidents-claim": "kept"})
    kubelet, _ = boot(cluster.admit(no_group, jobs))
    assert kubelet.start("train").wait() == 1
    api = Api(f"http://127.0.0.1:{port}")
    assert api.incident()["cause"] == "request_too_large"
    wait_for(lambda: api.metric("allocwatch_errors_total", kind="storage"))


def test_the_images_own_python_path_survives_shell_attachment(cluster, jobs, port, boot):
    code = "import time, scenarios; held = scenarios.block(100); time.sleep(120)"
    wanted = pod(container(command=["python"], args=["-c", code]), annotations={"allocwatch/attach": "shell"})
    kubelet, _ = boot(cluster.admit(wanted, jobs), {"PYTHONPATH": str(SCENARIOS.parent)})
    kubelet.start("train")
    api = Api(f"http://127.0.0.1:{port}")
    wait_for(lambda: api.metric("allocwatch_allocated_bytes") == 100 << 20)
    wait_for(lambda: api.metric("allocwatch_nvml_up") == 1)


def test_the_plain_job_gets_its_incident(cluster, jobs, port, boot):
    *_, job = yaml.safe_load_all((ROOT / "deploy/manifests/job.yaml").read_text())
    spec = job["spec"]["template"]["spec"]
    spec["containers"][0]["command"] = OOM_AND_DIE
    loopback = {"ALLOCWATCH_HOST": "127.0.0.1", "ALLOCWATCH_PORT": str(port)}
    for variable in spec["initContainers"][1]["env"]:
        if variable["name"] in loopback:
            variable["value"] = loopback[variable["name"]]
    kubelet, _ = boot(cluster.admit(pod(**spec), jobs))
    assert kubelet.start("train").wait() == 1
    assert Api(f"http://127.0.0.1:{port}").incident()["cause"] == "request_too_large"


def test_the_token_guards_the_api_but_not_the_metrics(cluster, guarded, port, boot):
    boot(cluster.admit(pod(), guarded), secrets={"api": {"token": TOKEN}})
    with httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False) as client:
        assert client.get("/metrics").status_code == 200
        assert client.get("/api/v1/processes").status_code == 401
        assert client.get("/api/v1/processes", headers={"Authorization": f"Bearer {TOKEN}"}).status_code == 200


def test_a_missing_token_does_not_stop_the_sidecar(cluster, guarded, port, boot):
    _, sidecar = boot(cluster.admit(pod(), guarded))
    assert "no token in Secret api" in sidecar.log.read_text()
    assert Api(f"http://127.0.0.1:{port}").processes() == []


def test_prometheus_finds_each_labelled_pod_once_and_pages_after_it_has_gone(cluster, jobs, port, boot, rig):
    def create(document, phase, address):
        created = json.loads(cluster.kubectl("create", "--namespace", jobs, "--output=json", documents=[document]))
        status = json.dumps({"status": {"phase": phase, "podIP": address, "podIPs": [{"ip": address}]}})
        name = f"pod/{created['metadata']['name']}"
        cluster.kubectl("patch", "--namespace", jobs, name, "--subresource=status", "--patch", status)
        return created

    def targets():
        return sorted((each["metric"]["pod"], each["value"][1]) for each in prometheus.query('up{job="allocwatch"}'))

    with socket.socket() as nobody:
        nobody.bind(("127.0.0.2", port))  # held and never listened on, so it refuses connections
        ports = [{"containerPort": 29500}, {"containerPort": 8080}]
        watched = create(pod(container(command=OOM_AND_DIE, ports=ports), nodeName="gpu-1"), "Running", "127.0.0.1")
        create(pod(container("allocwatch"), name="skipped"), "Running", "127.0.0.2")
        create(pod(name="starting"), "Pending", "127.0.0.2")
        create(pod(name="unlabelled", labels={}), "Running", "127.0.0.2")
        prometheus = DiscoveringPrometheus(rig, cluster, jobs)
        kubelet, sidecar = boot(watched)
        wait_for(lambda: targets() == [("skipped", "0"), ("train", "1")])

        assert kubelet.start("train").wait() == 1
        sidecar.terminate()
        assert sidecar.wait() == 0
        wait_for(lambda: ("train", "0") in targets())
        (alert,) = wait_for(lambda: prometheus.query('ALERTS{alertname="AllocwatchOOM", alertstate="firing"}'))
    assert {"namespace": jobs, "pod": "train", "node": "gpu-1"}.items() <= alert["metric"].items()
