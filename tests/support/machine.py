"""The programs that tests run, and the simulator."""

import functools
import os
import socket
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
SCENARIOS = ROOT / "tests/scenarios/scenarios.py"
ALLOCWATCH = str(Path(sys.executable).with_name("allocwatch"))
WORKLOAD_PYTHON = os.path.abspath(os.environ.get("WORKLOAD_PYTHON", sys.executable))
MIB = 1 << 20
UUIDS = ["GPU-" + "-".join(f"a{card}" * pairs for pairs in (4, 2, 2, 2, 6)) for card in range(8)]


@functools.cache
def simulator():
    """The variables that put a process on the simulated cards."""
    code = "import runpy, sys; print(runpy.run_path(sys.argv[1])['build']())"
    folder = subprocess.check_output([WORKLOAD_PYTHON, "-c", code, ROOT / "tests/gpusim/gpusim"], text=True).strip()
    return {"LD_PRELOAD": f"{folder}/libcuda.so.1", "LD_LIBRARY_PATH": folder}


@functools.cache
def workload_torch():
    """The version of the workload's torch, as (major, minor)."""
    code = "from importlib.metadata import version; print(version('torch'))"
    return tuple(map(int, subprocess.check_output([WORKLOAD_PYTHON, "-c", code], text=True).split(".")[:2]))


def has_real_card():
    return Path("/dev/nvidiactl").exists()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]
