"""Print the speed and memory targets beside what this CPU measures, and our models beside timm's. Keep it idle."""

import argparse
from statistics import median
from typing import Any

from visionmlp.artifacts.bench_file import Measurement, Results
from visionmlp.benchmark.run import measure
from visionmlp.benchmark.table import as_markdown, markdown_table, with_range
from visionmlp.config.benchmark import BenchOptions

BASELINES = ["resnet18", "resnet50", "mobilenetv2_100", "deit_tiny_patch16_224"]

Line = dict[str, str]


def line(what: str, ratios: list[float], target: float, limit: str = "", at_most: bool = False) -> Line:
    is_met = median(ratios) <= target if at_most else median(ratios) >= target
    return {
        "What": what,
        "Target": f"{'≤' if at_most else '≥'} {target}",
        "Met": "yes" if is_met else "no",
        "Measured (range)": with_range(ratios) if len(ratios) > 1 else f"{ratios[0]:.2f}",
        "At the floor": limit,
    }


def speed_up(what: str, row: Measurement, baseline: Measurement, target: float) -> Line:
    """The last column is the speed-up of a form that spent no time outside its matrix products."""
    limit = f"{baseline.median_seconds / row.floor_seconds:.2f}" if row.floor_seconds else ""
    return line(what, row.speed_ups_over(baseline), target, limit)


def inference_lines(single: Results, batched: Results) -> list[Line]:
    plain, fused, plain_onnx, onnx, int8 = single.rows
    return [
        speed_up("Fused over plain, batch 1", fused, plain, 1.8),
        speed_up("Fused over plain, batch 16", batched.rows[1], batched.rows[0], 1.35),
        speed_up("Float export over plain, batch 1", onnx, plain, 2.5),
        speed_up("int8 export over plain, batch 1", int8, plain, 2.5),
        speed_up("Float export over plain under ONNX Runtime", onnx, plain_onnx, 1.0),
        speed_up("int8 export over plain under ONNX Runtime", int8, plain_onnx, 1.0),
    ]


def training_lines(training: Results) -> list[Line]:
    plain, eager = training.rows
    share = eager.activation_bytes / plain.activation_bytes
    return [
        speed_up("Training step over plain, 28 px, batch 64", eager, plain, 1.4),
        line("Activation memory as a share of plain's", [share], 0.45, at_most=True),
    ]


def growth_line(sizes: Results) -> Line:
    small, large = sizes.rows
    pixels = (large.size[0] / small.size[0]) ** 2
    growths = [ratio / pixels for ratio in small.speed_ups_over(large)]
    limit = f"{large.multiply_adds / small.multiply_adds / pixels:.2f}"
    return line("MedMLP-B0 from 224 to 896 px, growth of time over pixels", growths, 1.25, limit, at_most=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="caterpillar_mi", help="the targets are set for the default")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--threads", type=int)
    arguments = parser.parse_args()

    def run(names: list[str], rounds: int = arguments.rounds, **settings: Any) -> Results:
        common = {"device": "cpu", "rounds": rounds, "threads": arguments.threads}
        return measure(names, BenchOptions.parse(common | settings))

    ours = [arguments.model]
    single = run(ours, 2 * arguments.rounds, forms="plain,fused,plain-onnx,onnx,int8")
    batched = run(ours, forms="plain,fused", batch_size=16)
    training = run(ours, forms="plain,eager", train=True, img_size=28, batch_size=64, classes=10)
    sizes = run(["medmlp_b0"], forms="fused", run_at="224,896")
    beside = run([*ours, "medmlp_b0", *BASELINES], forms="fused", batch_size="1,16")

    print(markdown_table([*inference_lines(single, batched), *training_lines(training), growth_line(sizes)], 3))
    for results in (single, batched, training, sizes, beside):
        print(f"\n{as_markdown(results)}")


if __name__ == "__main__":
    main()
