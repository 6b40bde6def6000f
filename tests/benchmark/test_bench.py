import json
from importlib.util import find_spec
from pathlib import Path

import pytest
import torch

from tests.layers.helpers import noise, randomised
from visionmlp import create_model
from visionmlp.benchmark import timing
from visionmlp.benchmark.forms import Forms, plain_caterpillar
from visionmlp.benchmark.results import Results, as_markdown
from visionmlp.benchmark.timing import allocated_by, measure
from visionmlp.config.commands import BenchOptions
from visionmlp.inference.onnx_backend import OpenVinoBackend
from visionmlp.models.cost import cost_of, count_cost

CPU = torch.device("cpu")
STORED = Path(__file__).parents[1] / "stored" / "bench-v1.json"
TINY = ("--img-size", 8, "--classes", 4, "--rounds", 2, "--device", "cpu", "--model-args", "widths=8,16", "depths=1")


@pytest.fixture(autouse=True)
def short_turns(monkeypatch):
    monkeypatch.setattr(timing, "TURN_SECONDS", 1e-9)
    monkeypatch.setitem(timing.MATRIX_SIDES, "cpu", 32)


@pytest.fixture
def bench(cli, tmp_path):
    def run(*words):
        outcome = cli("bench", *words, *TINY, "--out", tmp_path / "bench.json")
        assert outcome.status == 0, outcome.err
        return outcome, json.loads((tmp_path / "bench.json").read_text())

    return run


def test_every_model_form_and_batch_gets_a_row(bench):
    outcome, results = bench("caterpillar_nano", "medmlp_nano", "--forms", "plain,fused", "--batch-size", "1,3")
    rows = results["rows"]
    assert [(row["model"], row["batch_size"], row["form"]) for row in rows] == [
        *(("caterpillar_nano", batch, form) for batch in (1, 3) for form in ("plain", "fused")),
        *(("medmlp_nano", batch, "fused") for batch in (1, 3)),
    ]
    assert "medmlp_nano is measured without the plain form" in outcome.err
    assert outcome.out == as_markdown(Results.model_validate(results)) + "\n"
    for row in rows:
        cost = count_cost(row["model"], img_size=8, num_classes=4, widths=(8, 16), depths=1)
        assert (row["parameters"], row["multiply_adds"]) == cost[1:]
        floor = cost.multiply_adds * row["batch_size"] / results["multiply_adds_per_second"]
        assert row["floor_seconds"] == pytest.approx(floor)
        assert len(row["seconds"]) == 2 and row["peak_bytes"] > 0


def test_each_models_fastest_form_is_set_beside_the_first_models():
    stored = json.loads(STORED.read_text())
    times = {("ours", "fused"): 2, ("ours", "onnx"): 3, ("peer", "fused"): 8, ("peer", "onnx"): 4, ("peer", "int8"): 1}
    rows = [stored["rows"][0] | {"model": name, "form": form, "seconds": [s]} for (name, form), s in times.items()]
    table = as_markdown(Results.model_validate(stored | {"rows": rows})).split("\n\n")[1]
    header, _, ours, peer = ([cell.strip() for cell in line.split("|")[3:-1]] for line in table.splitlines())
    assert header == ["fused, ms", "onnx, ms", "int8, ms", "Best over first"]
    assert (ours, peer) == (["2000", "3000", "-", "-"], ["8000", "4000", "1000", "0.50"])


def test_training_keeps_less_than_the_plain_form(bench):
    plain, eager = bench("caterpillar_nano", "--train", "--forms", "plain,eager")[1]["rows"]
    assert eager["batch_size"] == 16
    assert 0 < eager["activation_bytes"] < plain["activation_bytes"] < plain["peak_bytes"]


def test_one_model_runs_at_several_sizes(bench):
    small, large = bench("medmlp_nano", "--forms", "fused", "--run-at", "8,16x12")[1]["rows"]
    assert large["size"] == [16, 12] and large["parameters"] == small["parameters"]
    assert large["multiply_adds"] > 2 * small["multiply_adds"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["caterpilar_nano"], "Did you mean caterpillar_nano"),
        (["medmlp_nano", "--forms", "plain"], "Only Caterpillar"),
        (["medmlp_nano", "--forms", "quick"], "--forms cannot be"),
        (["medmlp_nano", "--batch-size", "0"], "--batch-size cannot be"),
        (["medmlp_nano", "--train", "--forms", "fused"], "cannot train"),
        (["medmlp_nano", "--forms", "int8", "--precision", "bf16"], "float32"),
        (["medmlp_nano", "--model-args", "img_size=9"], "Use --img-size"),
        (["caterpillar_nano", "--run-at", "9"], "built for 8×8"),
        (["medmlp_nano", "--out", STORED], "exists already"),
    ],
)
def test_mistakes_are_explained(cli, words, message):
    outcome = cli("bench", *words, *TINY)
    assert (outcome.status, outcome.out) == (2, "") and message in outcome.err


def test_the_stored_format_is_still_what_is_written():
    stored = json.loads(STORED.read_text())
    results = Results.model_validate(stored)
    assert results.model_dump(mode="json", exclude_unset=True) == stored
    assert "| caterpillar_nano | eager |" in as_markdown(results)


def test_calls_take_turns_and_a_gpu_is_waited_for(monkeypatch):
    log = []
    monkeypatch.setattr(torch.accelerator, "synchronize", lambda device: log.append("|"))
    seconds = timing.time_in_turns([lambda: log.append("a"), lambda: log.append("b")], 2, torch.device("cuda"))
    assert "".join(log) == "|a||b|" + "|a||b|" + "|b||a|"
    assert [len(rounds) for rounds in seconds] == [2, 2]


def test_memory_counts_the_peak_and_what_is_kept():
    x = torch.ones(1000, requires_grad=True)
    assert allocated_by(lambda: x.detach().neg().neg().neg(), CPU) == (8000, 4000)
    assert allocated_by(lambda: x.exp().neg(), CPU)[1] == 8000


def test_attention_is_counted_on_a_cpu():
    model = create_model("test_vit").eval()
    assert cost_of(model, torch.zeros(1, 3, 160, 160)) == count_cost("test_vit")


@pytest.mark.parametrize("training", [False, True])
def test_the_plain_form_computes_the_same(training):
    model = create_model("caterpillar_nano", img_size=(9, 14), widths=(8, 12), depths=1, drop_path_rate=0.0)
    model, images = randomised(model).train(training), noise(2, 3, 9, 14)
    torch.testing.assert_close(plain_caterpillar(model)(images), model(images))


def test_the_exported_forms_compute_the_same():
    pytest.importorskip("onnxscript")
    torch.manual_seed(0)
    model = create_model("caterpillar_nano", img_size=8, widths=(16,), depths=1, num_classes=4).eval()
    forms, images = Forms(model, (3, 8, 8), BenchOptions()), torch.randn(3, 3, 8, 8)
    for form, tolerance in (("plain-onnx", 1e-4), ("onnx", 1e-4), ("int8", 0.05)):
        logits = torch.from_numpy(forms.work(form, images).call())
        torch.testing.assert_close(logits, model(images), atol=tolerance, rtol=0)


@pytest.mark.skipif(not find_spec("openvino"), reason="needs openvino")
def test_openvino_is_timed_on_the_graph_of_an_export(monkeypatch):
    pytest.importorskip("onnxscript")
    answers, logits = [], OpenVinoBackend.logits
    monkeypatch.setattr(OpenVinoBackend, "logits", lambda self, x: answers.append(logits(self, x)))
    tiny = {"img_size": 8, "classes": 4, "model_args": {"widths": [16], "depths": 1}}
    results = measure(["caterpillar_nano"], BenchOptions(forms=("openvino",), batch_size=(5,), rounds=2, **tiny))
    assert [(row.form, len(row.seconds)) for row in results.rows] == [("openvino", 2)]
    assert {answer.shape for answer in answers} == {(5, 4)}
    assert "openvino" in results.machine.versions
