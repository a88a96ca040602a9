"""The compose file's parts fit each other. No container engine runs it here."""

import shutil
from pathlib import Path

import yaml

from tests.deploy.tools import run
from tests.support.machine import ROOT

FOLDER = ROOT / "deploy/compose"
SERVICES = yaml.safe_load((FOLDER / "compose.yaml").read_text())["services"]


def filesystem(service, root):
    """Copy a service's bind mounts to where its container would see them, under `root`."""
    for source, target, *_ in (volume.split(":") for volume in SERVICES[service]["volumes"] if volume[0] == "."):
        destination = root / Path(target).relative_to("/")
        destination.parent.mkdir(parents=True, exist_ok=True)
        (shutil.copytree if (FOLDER / source).is_dir() else shutil.copy)(FOLDER / source, destination)


def test_ports_are_published_on_loopback_only():
    assert {port.split(":")[0] for service in SERVICES.values() for port in service.get("ports", [])} == {"127.0.0.1"}


def test_prometheus_finds_its_configuration_and_both_rule_files(tmp_path):
    filesystem("prometheus", tmp_path)
    assert "2 rule files found" in run("promtool", "check", "config", tmp_path / "etc/prometheus/prometheus.yml")


def test_grafana_finds_the_dashboards(tmp_path):
    filesystem("grafana", tmp_path)
    provisioning = tmp_path / "etc/grafana/provisioning/dashboards/allocwatch.yaml"
    (provider,) = yaml.safe_load(provisioning.read_text())["providers"]
    found = list((tmp_path / provider["options"]["path"].lstrip("/")).glob("*.json"))
    assert len(found) == 2
    assert tmp_path / SERVICES["grafana"]["environment"]["GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH"][1:] in found
