"""Finding and running the programs that the deployment tests need."""

import os
import shutil
import subprocess

import pytest
import yaml

from tests.support.machine import ROOT

CHART = ROOT / "deploy/helm/allocwatch"
IMAGE = "registry.example/allocwatch"


def unavailable(reason):
    """Skip the test, except in CI, where a skip would hide a broken set-up."""
    if os.environ.get("CI"):
        pytest.fail(reason)
    pytest.skip(reason)


def tool(name):
    path = os.pathsep.join([str(ROOT / ".tools/kube/bin"), os.environ["PATH"], "/usr/sbin"])
    return shutil.which(name, path=path) or unavailable(f"{name} is not installed: see docs/kubernetes.md#testing")


class Refused(Exception):
    """A program exited with an error. The message is all that it printed."""


def run(name, *arguments, timeout=120, **options):
    command = [tool(name), *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=timeout, **options)
    if done.returncode:
        raise Refused(done.stdout + done.stderr)
    return done.stdout


def with_image(values):
    return yaml.safe_dump({"image": {"repository": IMAGE}} | values)


def render(*flags, **values):
    """The chart's objects, as `helm template` makes them."""
    text = run("helm", "template", "allocwatch", CHART, "--values", "-", *flags, input=with_image(values))
    return [document for document in yaml.safe_load_all(text) if document]


def only(kind, objects):
    (found,) = (each for each in objects if each["kind"] == kind)
    return found


def named(name, entries):
    (found,) = (each for each in entries if each["name"] == name)
    return found
