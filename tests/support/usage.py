"""What a process is using, as the kernel counts it."""

import os
from pathlib import Path


def threads(pid):
    return set(map(int, os.listdir(f"/proc/{pid}/task")))


def cpu_seconds(pid, only=None):
    """Of all its threads, or of `only` those."""
    files = (Path(f"/proc/{pid}/task/{thread}/schedstat") for thread in (threads(pid) if only is None else only))
    return sum(int(file.read_text().split()[0]) for file in files) / 1e9


def memory(pid, field="VmRSS"):
    return int(Path(f"/proc/{pid}/status").read_text().split(f"{field}:")[1].split()[0]) << 10


def descriptors(pid):
    return len(os.listdir(f"/proc/{pid}/fd"))
