import signal
import socket
import time
from pathlib import Path

import pytest

from allocwatch.sidecar.settings import parse_duration


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("250ms", 0.25), ("10s", 10), ("5m", 300), ("1h30m", 5400), ("2.5", 2.5), (" 1H 30 Min ", 5400)],
)
def test_durations(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize("text", ["", "m", "-1s", "nan", "inf", "1e3", "5 parsecs", "1h30", "1,5s"])
def test_what_is_no_duration(text):
    with pytest.raises(ValueError, match="not a duration"):
        parse_duration(text)


@pytest.mark.parametrize(
    ("flags", "env", "cause"),
    [
        (["--intervall", "1s"], {}, "--intervall"),
        (["--interval", "soon"], {}, "--interval: 'soon' is not a duration"),
        (["--interval", "0"], {}, "--interval: 0 is not between"),
        ([], {"ALLOCWATCH_HISTORY": "1\x1b[2J"}, "ALLOCWATCH_HISTORY"),
        (["--census-interval", "never"], {}, "`auto` and `off`"),
        (["--reader", "fast"], {}, "not auto or guarded"),
        (["--port", "99999"], {}, "not a port"),
        (["--token-file", "/dev/null"], {}, "must hold the token"),
        (["--dir", "/proc/allocwatch"], {}, "cannot use the directory /proc/allocwatch"),
        (["--dir", "/dev/null"], {}, "cannot use the directory /dev/null"),
        (["--dir", "/tmp/" + "x" * 100], {}, "too long"),
    ],
)
def test_bad_input_gets_one_line(rig, flags, env, cause):
    result = rig.cli("serve", "--port", "0", *flags, env=env)
    assert result.returncode in (1, 2) and result.stdout == ""
    (line,) = result.stderr.splitlines()
    assert cause in line and line.isprintable()


def test_a_busy_port_gets_one_line(rig):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        result = rig.cli("serve", "--port", port)
    assert (result.returncode, result.stderr) == (
        1,
        f"allocwatch: cannot listen on 127.0.0.1 port {port}: Address already in use\n",
    )


def test_variables_no_torch_and_a_clean_sigterm(rig):
    sidecar = rig.sidecar(
        env={"ALLOCWATCH_READER": " Guarded ", "ALLOCWATCH_INTERVAL": "9s", "ALLOCWATCH_HISTORY": "2H"}
    )
    status = sidecar.get("/status")
    assert (status["reader"], status["interval"], status["history"]) == ("guarded", 0.1, 7200)
    assert "libtorch" not in Path(f"/proc/{sidecar.pid}/maps").read_text()
    assert rig.dir.stat().st_mode & 0o777 == 0o700
    assert sidecar.stop() == 0
    assert len(sidecar.stderr.splitlines()) == 1 and not (rig.dir / "probe.sock").exists()


def test_it_lingers_for_one_last_scrape(rig):
    sidecar = rig.sidecar("--linger", "5m")
    sidecar.signal(signal.SIGTERM)
    time.sleep(2)
    assert sidecar.http.get("/healthz").is_success
    assert sidecar.metric("allocwatch_build_info") == 1
    assert sidecar.finish(60) == 0
