"""A real etcd and kube-apiserver on loopback. There is no kubelet: pods are admitted, and never run."""

import contextlib
import json
import os
import secrets
import subprocess
from pathlib import Path

import yaml

from tests.deploy.tools import CHART, Refused, run, tool, with_image
from tests.support.machine import free_port
from tests.support.waiting import wait_for

CRDS = os.environ.get("ALLOCWATCH_TEST_CRDS", Path(__file__).with_name("crds.yaml"))
LABEL = {"allocwatch/inject": "true"}


def container(name="train", **fields):
    security = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}
    return {"name": name, "image": "registry.example/train:1", "securityContext": security} | fields


def pod(*containers, name="train", labels=LABEL, annotations=None, **spec):
    """A user's pod that passes `restricted` and knows nothing of allocwatch but the label."""
    security = {"runAsNonRoot": True, "runAsUser": 1000, "seccompProfile": {"type": "RuntimeDefault"}}
    usual = {"securityContext": security, "automountServiceAccountToken": False}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "labels": labels, "annotations": annotations},
        "spec": usual | {"containers": list(containers or [container()])} | spec,
    }


class Cluster:
    def __init__(self, folder):
        self.folder = folder
        self.kubeconfig = folder / "kubeconfig"

    def kubectl(self, *arguments, documents=None):
        flags = ["--kubeconfig", self.kubeconfig, "--cache-dir", self.folder / "cache", "--warnings-as-errors"]
        source = ["--filename", "-"] if documents else []
        return run("kubectl", *flags, *arguments, *source, input=yaml.safe_dump_all(documents or []))

    def helm(self, *arguments, **options):
        return run("helm", "--kubeconfig", self.kubeconfig, *arguments, **options)

    def namespace(self, name, level="restricted"):
        labels = {f"pod-security.kubernetes.io/{mode}": level for mode in ("enforce", "warn")}
        namespace = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}}
        account = {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "default", "namespace": name}}
        self.kubectl("create", documents=[namespace, account])
        return name

    def admit(self, document, namespace):
        """What the API server would store."""
        flags = ["--namespace", namespace, "--dry-run=server", "--output=json"]
        return json.loads(self.kubectl("create", *flags, documents=[document]))

    def install(self, name, **values):
        """Install the chart in a new restricted namespace of that name, and wait until it injects there."""
        self.namespace(name)
        here = {"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": name}}}
        values = with_image({"injection": here} | values)
        self.helm("install", name, CHART, "--namespace", name, "--values", "-", input=values)
        wait_for(lambda: "initContainers" in self.admit(pod(), name)["spec"])
        return name

    def ready(self):
        with contextlib.suppress(Refused):
            return self.kubectl("get", "--raw", "/readyz") == "ok"


@contextlib.contextmanager
def server(name, folder, flags):
    with (folder / f"{name}.log").open("w") as log:
        process = subprocess.Popen([tool(name), *flags], stdout=log, stderr=log)
        try:
            yield
        finally:
            process.kill()
            process.wait()


@contextlib.contextmanager
def start(folder):
    client, peer = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
    port, token, key = free_port(), secrets.token_hex(16), folder / "accounts.key"
    (folder / "tokens.csv").write_text(f"{token},admin,admin,system:masters\n")
    run("openssl", "genrsa", "-out", key, "2048")
    etcd = [
        f"--data-dir={folder / 'etcd'}",
        f"--listen-client-urls={client}",
        f"--advertise-client-urls={client}",
        f"--listen-peer-urls={peer}",
        f"--initial-advertise-peer-urls={peer}",
        f"--initial-cluster=default={peer}",
    ]
    apiserver = [
        f"--etcd-servers={client}",
        "--bind-address=127.0.0.1",
        "--advertise-address=127.0.0.1",
        f"--secure-port={port}",
        f"--cert-dir={folder}",
        "--endpoint-reconciler-type=none",
        "--service-cluster-ip-range=10.0.0.0/24",
        f"--token-auth-file={folder / 'tokens.csv'}",
        "--authorization-mode=RBAC",
        f"--service-account-key-file={key}",
        f"--service-account-signing-key-file={key}",
        "--service-account-issuer=https://127.0.0.1",
        "--feature-gates=MutatingAdmissionPolicy=true",
        "--runtime-config=admissionregistration.k8s.io/v1beta1=true",
    ]
    address = {"server": f"https://127.0.0.1:{port}", "certificate-authority": str(folder / "apiserver.crt")}
    config = {
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "test", "cluster": address}],
        "users": [{"name": "admin", "user": {"token": token}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "admin"}}],
        "current-context": "test",
    }
    cluster = Cluster(folder)
    cluster.kubeconfig.touch(mode=0o600)
    cluster.kubeconfig.write_text(yaml.safe_dump(config))
    with server("etcd", folder, etcd), server("kube-apiserver", folder, apiserver):
        wait_for(cluster.ready, timeout=120)
        cluster.kubectl("create", "--filename", CRDS)
        cluster.kubectl("wait", "--for=condition=Established", "--filename", CRDS)
        yield cluster
