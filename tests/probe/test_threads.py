"""Thread snapshots: c10's debug info, the state beside it, stacks and labels."""

from tests.support.waiting import wait_for


def test_state_stacks_and_labels(rig):
    sidecar = rig.sidecar()
    job = rig.job("""
        import select, allocwatch
        class Loud:
            def __repr__(self):
                os._exit(3)
        def idle():
            tell()
            while not select.select([0], [], [], 0.02)[0]:
                pass
            sys.stdin.readline()
        def load():
            with allocwatch.context(shard=7):
                threading.Event().wait()
        kept = block(1)
        threading.Thread(target=load, name="loader", daemon=True).start()
        inner = allocwatch.context(phase="eval", odd=Loud(), loss=float("nan"))
        with allocwatch.context(phase="train", epoch=2), inner:
            with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]):
                with torch.inference_mode(), torch.autocast("cuda"):
                    idle()
        idle()
    """)
    job.facts()
    path = f"/processes/{sidecar.process()['id']}/threads"

    def threads_with(**state):
        threads = {thread["name"]: thread for thread in sidecar.get(path)["threads"]}
        return state.items() <= (threads["MainThread"]["debug_info"] or {}).items() and threads

    threads = wait_for(lambda: threads_with(slots=["PROFILER_STATE"], inference_mode=True, autocast_cuda=True))
    main, loader = threads.pop("MainThread"), threads.pop("loader")
    assert threads == {}
    assert (main["debug_info"]["grad_enabled"], main["debug_info"]["in_backward"]) == (False, False)
    assert main["context"] == {"phase": "eval", "epoch": 2, "odd": "<Loud>", "loss": "nan"}
    assert [entry["phase"] for entry in main["context_stack"]] == ["train", "eval"]
    assert [frame["function"] for frame in main["stack"]] == ["<module>", "idle"]
    assert (loader["context"], loader["debug_info"]) == ({"shard": 7}, None)
    assert "load" in [frame["function"] for frame in loader["stack"]]
    job.step()
    after = wait_for(lambda: threads_with(slots=[], grad_enabled=True, inference_mode=False, autocast_cuda=False))
    assert after["MainThread"]["context"] == {}
    assert job.finish() == 0


def test_the_main_thread_is_known_after_a_library_has_swapped_the_ids_of_threads(rig):
    """As gevent does, before torch is imported."""
    sidecar = rig.sidecar()
    swap = """if True:
        import _thread, threading, time
        _thread.get_ident = threading.get_ident = lambda: 1
        threading.main_thread()._ident = 1
        import torch
        kept = torch.ones(1, device="cuda")
        for _ in range(6000):
            time.sleep(0.01)
    """
    rig.python("-c", swap)
    (thread,) = sidecar.get(f"/processes/{sidecar.process()['id']}/threads")["threads"]
    assert thread["main"] and thread["debug_info"]["grad_enabled"]
