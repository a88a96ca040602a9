"""A real Prometheus, on loopback."""

import json
import os
import shutil

import httpx
import pytest

from .machine import free_port
from .waiting import wait_for


def require(*tools):
    """Skip where a tool is not installed, except in CI, which installs them all."""
    if missing := [tool for tool in tools if not shutil.which(tool)]:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"not installed: {', '.join(missing)}")


class Prometheus:
    def __init__(self, rig, targets, rule_files=(), job="allocwatch"):
        """`targets` maps each sidecar's URL to the labels that service discovery would add."""
        require("prometheus")
        static = [{"targets": [url.removeprefix("http://")], "labels": labels} for url, labels in targets.items()]
        config = {
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "rule_files": [str(path) for path in rule_files],
            "scrape_configs": [{"job_name": job, "static_configs": static}],
        }
        address = f"127.0.0.1:{free_port()}"
        (rig.root / "prometheus.yml").write_text(json.dumps(config))
        flags = {"config.file": "prometheus.yml", "storage.tsdb.path": "tsdb", "web.listen-address": address}
        rig.start(["prometheus", *(f"--{name}={value}" for name, value in flags.items())], rig.plain_env, cwd=rig.root)
        self.url = f"http://{address}"
        wait_for(self._is_ready)

    def _is_ready(self):
        try:
            return httpx.get(self.url + "/-/ready", trust_env=False).is_success
        except httpx.TransportError:
            return False

    def query(self, expression, **params):
        answer = httpx.get(self.url + "/api/v1/query", params={"query": expression, **params}, trust_env=False).json()
        assert answer["status"] == "success", answer
        return answer["data"]["result"]
