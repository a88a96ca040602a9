"""Takes captures through the API, and the jobs that they are taken from."""

import json
import pickle
import textwrap

from tests.support.waiting import wait_for

# `serve(step)` repeats `step` and, between steps, evaluates each line of its input and tells the value.
SERVE = """
import select
def serve(step, rest=0.01):
    step()
    tell(ready=True)
    while True:
        step()
        if select.select([sys.stdin], [], [], rest)[0]:
            if not (line := sys.stdin.readline()):
                return
            tell(value=eval(line, globals()))
def network(device="cuda"):
    return nn.Sequential(nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, 1)).to(device)
"""
TRAINING = """
model = network()
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
def step():
    optimizer.zero_grad()
    model(torch.ones(8, 64, device="cuda")).sum().backward()
    optimizer.step()
"""
INFERENCE = """
model = network().eval()
@torch.inference_mode()
def step():
    model(torch.ones(8, 64, device="cuda"))
"""


class Watched:
    """A job that has said it is ready, and its sidecar."""

    def __init__(self, rig, *code, flags=(), **options):
        self.rig = rig
        self.job = rig.job("".join(map(textwrap.dedent, (SERVE, *code))), **options)
        self.sidecar = rig.sidecar(*flags)
        self.job.facts()
        self.id = self.sidecar.process()["id"]

    def ask(self, expression):
        self.job.popen.stdin.write(expression + "\n")
        self.job.popen.stdin.flush()
        return self.job.facts()["value"]

    def post(self, body):
        return self.sidecar.http.post(f"/api/v1/processes/{self.id}/captures", json=body)

    def start(self, kind, **fields):
        return self.sidecar.post(f"/processes/{self.id}/captures", {"kind": kind, **fields})["id"]

    def running(self, kind, seconds=60, **fields):
        """Start a long one, and wait until it has recorded for a moment."""
        id_ = self.start(kind, seconds=seconds, **fields)
        capture = self._until(id_, lambda one: one["state"] == "failed" or (one["recorded_seconds"] or 0) > 0.4)
        assert capture["state"] == "running", capture
        return id_

    def ended(self, id_):
        return self._until(id_, lambda one: one["state"] in ("done", "failed"))

    def done(self, id_):
        capture = self.ended(id_)
        assert capture["state"] == "done", capture
        return capture

    def take(self, kind, seconds=0.4, **fields):
        return self.done(self.start(kind, seconds=seconds, **fields))

    def file(self, capture):
        response = self.sidecar.http.get(f"/api/v1/captures/{capture['id']}/file")
        assert response.status_code == 200, response.text
        return response.content

    def events(self, capture):
        return [event.get("name") for event in json.loads(self.file(capture))["traceEvents"]]

    def snapshot(self, capture):
        return pickle.loads(self.file(capture))

    def _until(self, id_, condition):
        def reached():
            capture = self.sidecar.get(f"/captures/{id_}")
            return capture if condition(capture) else None

        return wait_for(reached, 120)
