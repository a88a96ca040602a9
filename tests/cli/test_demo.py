from allocwatch.example.train import BATCH, CLASSES, FEATURES, HIDDEN
from tests.support.machine import ALLOCWATCH
from tests.support.programs import Api
from tests.support.waiting import wait_for


def test_on_cpu_it_shows_real_bytes_and_names_its_leak(rig):
    demo = rig.start([ALLOCWATCH, "demo", "--port", "0"], rig.plain_env | {"CUDA_VISIBLE_DEVICES": ""})
    api = Api(wait_for(lambda: demo.stderr.split("watching at ")[1].split()[0]))
    (finding,) = wait_for(api.findings, 200)
    assert (finding["kind"], finding["device"]) == ("leak", "cpu")
    assert finding["evidence"]["holder"] == "Evaluator.predictions"

    census = api.census()
    (kept,) = (one for one in census["holders"] if one["holder"] == "Evaluator.predictions")
    assert kept["nbytes"] == kept["storages"] * BATCH * CLASSES * 4
    weights = 4 * ((FEATURES + 1) * HIDDEN + (HIDDEN + 1) * CLASSES)
    account = census["memory"]["cpu"]["account"]
    assert account["parameters"] == account["gradients"] == weights
    assert 2 * weights <= account["optimizer_state"] < 2 * weights + 1024
    assert "Evaluator.predictions" in rig.cli("status").stdout


def test_a_bad_duration_is_named(rig):
    result = rig.cli("demo", "--port", "0", "--duration", "soon")
    assert result.returncode == 2 and "--duration: 'soon'" in result.stderr
