"""What a real API server makes of the chart, the manifests and labelled pods."""

import json

import pytest
import yaml

from tests.deploy.cluster import container, pod
from tests.deploy.tools import CHART, Refused, named, render
from tests.support.machine import ROOT
from tests.support.waiting import wait_for

PROBE = "/run/allocwatch-probe"
DIRECTORY = {"name": "ALLOCWATCH_DIR", "value": "/run/allocwatch"}
MANIFESTS = sorted((ROOT / "deploy/manifests").glob("*.yaml"))
EVERYTHING = {
    "image": {"repository": "registry.example/allocwatch", "tag": "7", "pullSecrets": ["pull", "mine"]},
    "sidecar": {"port": 20000, "env": {"ALLOCWATCH_HISTORY": "30m", "ODD": 'a "b" \\ <c>\n'}},
    "token": {"secretName": "api-token", "value": "sesame"},
    "networkPolicy": {"enabled": True, "otherPorts": "open"},
    "rules": {"runbookBaseUrl": "https://docs.example/allocwatch"},
}


@pytest.fixture(scope="module")
def jobs(cluster):
    return cluster.install("jobs")


@pytest.fixture
def admit(cluster, jobs):
    return lambda document: cluster.admit(document, jobs)["spec"]


def init_names(spec):
    return [each["name"] for each in spec.get("initContainers", [])]


def python_path(value):
    return {"name": "PYTHONPATH", "value": value}


def test_the_namespace_really_is_restricted(admit):
    with pytest.raises(Refused, match="violates PodSecurity"):
        admit(pod(hostPID=True))
    template = {"spec": pod(hostPID=True, restartPolicy="Never")["spec"]}
    with pytest.raises(Refused, match="would violate PodSecurity"):
        admit({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "bad"}, "spec": {"template": template}})


@pytest.mark.parametrize("values", [{}, EVERYTHING], ids=["default", "everything"])
def test_the_chart_is_admitted_with_no_warning(cluster, jobs, values):
    objects = render("--namespace", jobs, **values)
    created = cluster.kubectl("create", "--dry-run=server", "--validate=strict", "--output=name", documents=objects)
    assert len(created.split()) == len(objects) >= 6


@pytest.mark.parametrize("path", MANIFESTS, ids=lambda path: path.name)
def test_a_manifest_is_admitted_and_matches_what_the_policy_injects(admit, path):
    *_, workload = (admit(document) for document in yaml.safe_load_all(path.read_text()))
    template = workload["template"]
    written = admit(pod(labels=template["metadata"]["labels"], **template["spec"]))

    (theirs,) = written["containers"]
    annotations = {
        "job.yaml": {"allocwatch/incidents-claim": "allocwatch-incidents"},
        "deployment.yaml": {"allocwatch/attach": "shell"},
    }[path.name]
    injected = admit(pod(container(command=theirs["command"][-2:]), annotations=annotations))
    assert written["initContainers"] == injected["initContainers"]
    assert written["volumes"] == injected["volumes"]
    for field in ("command", "env", "volumeMounts"):
        assert theirs[field] == injected["containers"][0][field]


def test_a_labelled_pod_is_injected_with_its_own_environment_intact(admit):
    env = [
        {"name": "ROOT", "value": "/app"},
        python_path("$(ROOT)/src:/lib"),
        {"name": "NODE", "valueFrom": {"fieldRef": {"apiVersion": "v1", "fieldPath": "spec.nodeName"}}},
    ]
    mine = container(command=["python", "train.py"], env=env, volumeMounts=[{"name": "data", "mountPath": "/data"}])
    rest = {"initContainers": [container("download")], "volumes": [{"name": "data", "emptyDir": {}}]}
    before, after = admit(pod(mine, labels={}, **rest)), admit(pod(mine, **rest))

    assert init_names(after) == ["download", "allocwatch-install", "allocwatch"]
    (train,) = after["containers"]
    assert train["env"] == [env[0], python_path(f"{PROBE}:$(ROOT)/src:/lib"), env[2], DIRECTORY]
    assert [mount["mountPath"] for mount in train["volumeMounts"]] == ["/data", "/run/allocwatch", PROBE]

    del after["initContainers"][1:], after["volumes"][1:], train["volumeMounts"][1:]
    train["env"] = env
    assert after == before


def test_the_sidecar_gates_nothing_and_asks_for_no_gpu(admit):
    installer, sidecar = admit(pod())["initContainers"]
    assert "restartPolicy" not in installer
    assert sidecar["restartPolicy"] == "Always"
    assert not {"startupProbe", "readinessProbe", "livenessProbe", "lifecycle"} & sidecar.keys()
    assert sidecar["resources"]["limits"].keys() == {"cpu", "memory"}


def test_a_guaranteed_pod_stays_guaranteed(cluster, jobs):
    admitted = cluster.admit(pod(container(resources={"limits": {"cpu": "4", "memory": "8Gi"}})), jobs)
    assert "allocwatch" in init_names(admitted["spec"])
    assert admitted["status"]["qosClass"] == "Guaranteed"


def test_a_pod_is_injected_once(cluster, jobs, admit):
    once = admit(pod())
    assert init_names(once) == ["allocwatch-install", "allocwatch"]
    assert admit(pod(**once)) == once

    cluster.kubectl("create", "--namespace", jobs, documents=[pod(name="kept")])
    updated = cluster.kubectl("label", "--namespace", jobs, "pod/kept", "step=2", "--output=json")
    assert json.loads(updated)["spec"] == once


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({}, [DIRECTORY, python_path(PROBE)]),
        ({"env": [python_path("")]}, [python_path(PROBE), DIRECTORY]),
        ({"envFrom": [{"configMapRef": {"name": "env"}}]}, [DIRECTORY, python_path(f"{PROBE}:$(PYTHONPATH)")]),
    ],
    ids=["unset", "empty", "envFrom"],
)
def test_python_path(admit, fields, expected):
    assert admit(pod(container(**fields)))["containers"][0]["env"] == expected


@pytest.mark.parametrize(
    "fields",
    [
        {"env": [{"name": "PYTHONPATH", "valueFrom": {"configMapKeyRef": {"name": "env", "key": "path"}}}]},
        {"env": [{"name": "ALLOCWATCH_DIR", "value": "/mine"}]},
        {"volumeMounts": [{"name": "data", "mountPath": "/run/allocwatch"}]},
    ],
    ids=["valueFrom", "own directory", "path taken"],
)
def test_a_container_that_cannot_be_patched_is_skipped_alone(admit, fields):
    containers, volumes = [container("odd", **fields), container()], [{"name": "data", "emptyDir": {}}]
    odd, train = admit(pod(*containers, volumes=volumes))["containers"]
    assert odd == admit(pod(*containers, volumes=volumes, labels={}))["containers"][0]
    assert DIRECTORY in train["env"]


def test_an_annotation_names_the_containers(admit):
    spec = admit(pod(*map(container, "abc"), annotations={"allocwatch/containers": "a, c"}))
    assert [each["name"] for each in spec["containers"] if "env" in each] == ["a", "c"]


def test_shell_attachment_wraps_the_command_and_sets_no_python_path(admit):
    containers = container(command=["python"], args=["train.py"]), container("entrypoint")
    train, entrypoint = admit(pod(*containers, annotations={"allocwatch/attach": "shell"}))["containers"]
    assert (train["command"][0], train["command"][-1], train["args"]) == ("/bin/sh", "python", ["train.py"])
    assert train["env"] == entrypoint["env"] == [DIRECTORY]
    assert "command" not in entrypoint


def test_a_pod_with_its_own_budget_is_still_admitted(admit):
    budget = {"requests": {"cpu": "1", "memory": "1Gi"}}
    spec = admit(pod(container(resources=budget), resources=budget))
    assert named("allocwatch", spec["initContainers"])["resources"] == {}


@pytest.mark.parametrize(
    "document",
    [
        pod(labels={}),
        pod(labels={"allocwatch/inject": "false"}),
        pod(container("allocwatch")),
        pod(container(ports=[{"containerPort": 19617}])),
        pod(volumes=[{"name": "allocwatch-probe", "emptyDir": {}}]),
        pod(container(securityContext={}), os={"name": "windows"}, securityContext={"runAsNonRoot": True}),
    ],
    ids=["no label", "label false", "name taken", "port taken", "volume taken", "windows"],
)
def test_a_pod_that_is_not_injected_is_still_admitted(admit, document):
    spec = admit(document)
    assert init_names(spec) == []
    assert "env" not in spec["containers"][0]


def test_host_network_pods_are_injected_only_on_request(cluster):
    name = cluster.install("host")
    cluster.kubectl("label", "namespace", name, *(f"pod-security.kubernetes.io/{m}-" for m in ("enforce", "warn")))
    assert init_names(cluster.admit(pod(hostNetwork=True), name)["spec"]) == []
    cluster.helm("upgrade", name, CHART, "--namespace", name, "--reuse-values", "--set", "injection.hostNetwork=true")
    wait_for(lambda: init_names(cluster.admit(pod(hostNetwork=True), name)["spec"]))


def test_the_policy_fails_open(cluster):
    name = cluster.install("broken")
    failing = '[JSONPatch{op: "add", path: "/spec/hostname", value: object.metadata.labels["absent"]}]'
    patch = [{"op": "replace", "path": "/spec/mutations/0/jsonPatch/expression", "value": failing}]
    cluster.kubectl("patch", f"mutatingadmissionpolicy/{name}-allocwatch", "--type=json", "--patch", json.dumps(patch))
    wait_for(lambda: not init_names(cluster.admit(pod(), name)["spec"]))


def test_the_charts_values_reach_the_pod(cluster):
    name = cluster.install("everything", **EVERYTHING)
    spec = cluster.admit(pod(imagePullSecrets=[{"name": "mine"}]), name)["spec"]
    sidecar = named("allocwatch", spec["initContainers"])
    assert sidecar["image"] == "registry.example/allocwatch:7"
    assert sidecar["ports"][0]["containerPort"] == 20000
    for variable, value in EVERYTHING["sidecar"]["env"].items():
        assert named(variable, sidecar["env"])["value"] == value
    assert spec["imagePullSecrets"] == [{"name": "mine"}, {"name": "pull"}]
    assert named("allocwatch-token", spec["volumes"])["secret"]["optional"]
    assert "allocwatch-token" not in [mount["name"] for mount in spec["containers"][0]["volumeMounts"]]


def test_a_large_pod_is_within_the_policys_cost_budget(admit):
    env = [{"name": f"SETTING_{number}", "value": "x"} for number in range(300)]
    spec = admit(pod(*(container(f"worker-{number}", env=env) for number in range(16))))
    assert all(each["env"] == [*env, DIRECTORY, python_path(PROBE)] for each in spec["containers"])
