"""A workload that forks workers on request, so that a test need not import torch for each."""

CODE = """
import random, signal

def train(seconds):
    model = nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 64)).cuda()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        optimizer.zero_grad()
        model(torch.empty(random.randrange(1, 512), 64, device="cuda")).sum().backward()
        optimizer.step()
        time.sleep(0.005)

def run_out():
    tell(event="failing")
    try:
        block(9000)
    except torch.OutOfMemoryError:
        tell(event="reported")

torch.optim.SGD([nn.Parameter(torch.ones(1))], lr=0.1)  # its imports, once for all
tell(event="ready")
for line in sys.stdin:
    if (pid := os.fork()) == 0:
        tell(event="started", pid=os.getpid())
        exec(json.loads(line))
        sys.exit()
    tell(event="ended", status=os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
"""


class ForkServer:
    def __init__(self, rig):
        self.job = rig.job(CODE, "worker")
        self.until("ready")

    def start(self, code):
        """Returns the worker's pid."""
        self.job.send(code)
        return self.until("started")[-1]["pid"]

    def until(self, event):
        """The events up to this one."""
        events = [self.job.facts()]
        while events[-1]["event"] != event:
            assert events[-1]["event"] != "ended", self.job.stderr
            events.append(self.job.facts())
        return events
