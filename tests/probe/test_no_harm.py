"""The workload does the same with the probe as without it."""

from tests.support.waiting import wait_for

COMPILED = """
    import allocwatch
    from torch._dynamo.utils import counters
    model = nn.Sequential(nn.Linear(256, 256), nn.Tanh(), nn.Linear(256, 256)).cuda()
    optimizer = torch.optim.AdamW(model.parameters())
    @torch.compile(backend="aot_eager", fullgraph=True)
    def forward(x):
        with allocwatch.context(part="forward"):
            return model(x).square().mean()
    @torch.compile(backend="eager")
    def broken(x):
        x = x + 1
        torch._dynamo.graph_break()
        return torch.empty(100_000 * MIB, dtype=torch.uint8, device="cuda")
    def step(number):
        with allocwatch.context(step=number):
            optimizer.zero_grad()
            forward(torch.ones(512, 256, device="cuda")).backward()
            optimizer.step()
    step(0)
    try:
        broken(torch.ones(1, device="cuda"))
    except torch.OutOfMemoryError:
        pass
    pause()
    for number in range(100):
        step(number)
        time.sleep(0.01)
    pause(
        peak=torch.cuda.max_memory_allocated(),
        reserved=torch.cuda.max_memory_reserved(),
        counts={name: dict(counters[name]) for name in ("frames", "stats")},
        breaks=sum(counters["graph_break"].values()),
    )
"""


def test_peak_memory_and_compilations_are_the_same(rig):
    sidecar = rig.sidecar("--interval", "10ms", "--census-interval", "50ms")
    script = rig.script(COMPILED)
    alone = rig.python(script, env={"ALLOCWATCH_DISABLE": "1", "GPUSIM_LEDGER": ""})
    watched = rig.python(script)
    alone.facts(240), watched.facts(240)
    paused = sidecar.metric("allocwatch_census_pause_seconds_total")
    alone.resume()
    assert watched.step() == alone.facts()
    assert sidecar.metric("allocwatch_census_pause_seconds_total") > paused
    incident = sidecar.incident()
    assert (incident["cause"], incident["requested_bytes"]) == ("request_too_large", 100_000 << 20)


def test_a_census_leaves_the_interpreter_as_it_was(rig):
    sidecar = rig.sidecar()
    job = rig.job("""
        import weakref
        sys.setswitchinterval(0.003)
        gc.disable()  # so that a cycle in the probe would keep the tensors
        def main():
            local, cyclic = block(100), [block(50)]
            model = nn.Linear(4, 4).cuda()
            pause()
            del local, cyclic
            torch.utils.swap_tensors(model.weight, nn.Parameter(torch.ones(4, 4, device="cuda")))
            del model
            tell(left=torch.cuda.memory_allocated(), interval=round(sys.getswitchinterval(), 6),
                 collects=gc.isenabled())
        main()
    """)
    job.facts()
    wait_for(lambda: sidecar.census()["total_bytes"] > 150 << 20)
    assert job.step() == {"left": 0, "interval": 0.003, "collects": False}
