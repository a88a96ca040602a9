"""schemathesis, on a sidecar that has a real job, a census and an incident."""

import os
import subprocess
import sys
from pathlib import Path

JOB = """
    model = nn.Linear(8, 8).cuda()
    try:
        block(9000)
    except torch.OutOfMemoryError:
        tell()
    while True:
        model(torch.ones(8, device="cuda"))
        time.sleep(0.1)
"""
CONFIG = """
[[operations]]
include-path-regex = "/processes/"
parameters = {{ id = "train" }}

[[operations]]
include-path-regex = "/incidents/"
parameters = {{ id = "{incident}" }}
"""


def test_no_request_gets_a_500_and_every_answer_fits_the_schema(rig):
    sidecar = rig.sidecar()
    job = rig.job(JOB)
    job.facts(), sidecar.census()
    (rig.root / "schemathesis.toml").write_text(CONFIG.format(incident=sidecar.incident()["id"]))
    flags = {
        "checks": "not_a_server_error,response_schema_conformance,content_type_conformance",
        "phases": "coverage,fuzzing",
        "max-examples": os.environ.get("SCHEMA_EXAMPLES", "15"),
        "seed": "8",
        "suppress-health-check": "all",
    }
    command = [Path(sys.executable).with_name("schemathesis"), "run", sidecar.url + "/openapi.json"]
    command += [f"--{name}={value}" for name, value in flags.items()]
    result = subprocess.run(command, cwd=rig.root, capture_output=True, text=True)
    print(result.stdout[-6000:])
    assert result.returncode == 0
    assert sidecar.metric("allocwatch_errors_total", kind="internal") == 0 and "Traceback" not in sidecar.stderr
    assert job.popen.poll() is None
