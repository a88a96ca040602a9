"""The Dockerfile, built by buildah on a stand-in base and run as a container would be: `make test-image`."""

import json
import os
import shlex
import ssl
from pathlib import Path
from types import SimpleNamespace

import pytest

import allocwatch
from tests.deploy.kubelet import Container
from tests.deploy.tools import Refused, run, tool, unavailable
from tests.support.machine import ROOT, free_port
from tests.support.programs import Api

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1200)]

BASE = "localhost/allocwatch-test-base"
IMAGE = f"localhost/allocwatch-test-{os.getpid()}"


def build():
    try:
        run("buildah", "inspect", "--type=image", BASE)
    except Refused:
        tool("debootstrap")
        run("sh", Path(__file__).with_name("stand-in-base.sh"), BASE, timeout=600)
    # pip must trust whatever this machine trusts, such as a company's proxy.
    certificates = f"--volume={ssl.get_default_verify_paths().cafile}:/etc/ssl/certs/ca-certificates.crt:ro"
    flags = ["--pull-never", "--isolation=chroot", f"--build-arg=BASE={BASE}", certificates, f"--tag={IMAGE}"]
    run("buildah", "build", *flags, ROOT, timeout=600)


@pytest.fixture(scope="module")
def image():
    if os.geteuid():
        unavailable("building the image needs root")
    build()
    container = run("buildah", "from", "--pull-never", IMAGE).strip()
    try:
        config = json.loads(run("buildah", "inspect", "--type=image", IMAGE))["OCIv1"]["config"]
        yield SimpleNamespace(root=Path(run("buildah", "mount", container).strip()), config=config)
    finally:
        run("buildah", "rm", container)
        run("buildah", "rmi", IMAGE)


@pytest.fixture
def start(image, tmp_path):
    """Start the image with its own user, variables and entry point, on a read-only root and one volume."""
    started = []
    user, group = image.config["User"].split(":")
    volume = tmp_path / "volume"
    volume.mkdir()
    os.chown(volume, int(user), int(group))

    def start(*arguments, variables=()):
        (mount_point,) = image.config["Volumes"]
        command = [*image.config["Entrypoint"], *(arguments or image.config["Cmd"])]
        enter = [tool("chroot"), image.root, "setpriv", f"--reuid={user}", f"--regid={group}", "--clear-groups"]
        steps = [
            ["mount", "--bind", "-o", "ro", image.root, image.root],
            ["mount", "--bind", volume, f"{image.root}{mount_point}"],
            ["mount", "-t", "proc", "proc", image.root / "proc"],
            ["exec", *enter, "--pdeathsig=keep", "env", "-i", *image.config["Env"], *variables, *command],
        ]
        script = "\n".join(shlex.join(map(str, step)) for step in steps)
        started.append(Container(script, tmp_path / f"{len(started)}.log"))
        return started[-1]

    yield start
    for container in started:
        container.kill()
        print(container.log.read_text())


def test_it_is_not_root_and_holds_no_torch_cuda_or_build_tools(image):
    assert int(image.config["User"].split(":")[0]) > 0
    packages = {path.name.split("-")[0] for path in image.root.glob("opt/allocwatch/lib/*/site-packages/*.dist-info")}
    assert {"allocwatch", "fastapi"} <= packages
    assert not {"torch", "pip", "hatchling", "grafana_foundation_sdk"} & packages
    assert not list(image.root.glob("opt/**/libcu*"))
    assert not (image.root / "src").exists()


def test_it_serves_metrics_and_stops_on_sigterm(start):
    port = free_port()
    sidecar = start(variables=["ALLOCWATCH_HOST=127.0.0.1", f"ALLOCWATCH_PORT={port}"])
    sidecar.wait_for_log("serving ")
    api = Api(f"http://127.0.0.1:{port}")
    assert api.metric("allocwatch_build_info", version=allocwatch.__version__) == 1
    assert api.http.get("/").status_code == 200
    sidecar.terminate()
    assert sidecar.wait() == 0


def test_it_installs_the_probe(start, tmp_path):
    assert start("install-probe", "/run/allocwatch/probe").wait() == 0
    assert (tmp_path / "volume/probe/sitecustomize.py").is_file()
