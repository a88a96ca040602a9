"""A Prometheus set up from the chart's PodMonitor and PrometheusRule, as prometheus-operator would set it up."""

import json
import re

from tests.deploy.tools import only, tool, unavailable
from tests.support.machine import free_port
from tests.support.prometheus import Prometheus
from tests.support.waiting import wait_for


def scrape_config(monitor, kubeconfig):
    (endpoint,) = monitor["podMetricsEndpoints"]
    selected = [
        {"action": "keep", "source_labels": ["__meta_kubernetes_pod_label_" + re.sub(r"\W", "_", key)], "regex": value}
        for key, value in monitor["selector"]["matchLabels"].items()
    ]
    usual = [
        {"source_labels": [f"__meta_kubernetes_{source}"], "target_label": label}
        for source, label in (("namespace", "namespace"), ("pod_container_name", "container"), ("pod_name", "pod"))
    ]
    own = [
        {re.sub("([A-Z])", r"_\1", key).lower(): value for key, value in step.items()}
        for step in endpoint["relabelings"]
    ]
    return {
        "job_name": "podMonitor",
        "scrape_interval": endpoint["interval"],
        "metrics_path": endpoint["path"],
        "kubernetes_sd_configs": [{"role": "pod", "kubeconfig_file": str(kubeconfig)}],
        "relabel_configs": selected + usual + own,
    }


class DiscoveringPrometheus(Prometheus):
    def __init__(self, rig, cluster, namespace):
        listed = cluster.kubectl("get", "podmonitors,prometheusrules", "--namespace", namespace, "--output=json")
        objects = json.loads(listed)["items"]
        config = {
            "global": {"evaluation_interval": "1s"},
            "rule_files": ["rules.yml"],
            "scrape_configs": [scrape_config(only("PodMonitor", objects)["spec"], cluster.kubeconfig)],
        }
        (rig.root / "rules.yml").write_text(json.dumps(only("PrometheusRule", objects)["spec"]))
        (rig.root / "prometheus.yml").write_text(json.dumps(config))
        address = f"127.0.0.1:{free_port()}"
        flags = ["--config.file=prometheus.yml", "--storage.tsdb.path=tsdb", f"--web.listen-address={address}"]
        server = rig.start([tool("prometheus"), *flags], rig.plain_env, cwd=rig.root)
        self.url = f"http://{address}"
        wait_for(lambda: server.popen.poll() is not None or self._is_ready())
        if "kubernetes_sd_configs not found" in server.stderr:
            unavailable("this Prometheus was built without Kubernetes discovery: run `make kube-tools`")
        assert server.popen.poll() is None, server.stderr
