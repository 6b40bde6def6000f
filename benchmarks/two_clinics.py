"""Train at each of two clinics, test at the other, and print a table of AUROC. An interrupted study resumes."""

import argparse
import json
import statistics
from pathlib import Path

import visionmlp

ARMS = {
    "medmlp-robust": {"recipe": "robust", "model": "medmlp_nano"},
    "medmlp-fast": {"recipe": "fast", "model": "medmlp_nano"},
    "caterpillar-robust": {"recipe": "robust", "model": "caterpillar_nano"},
    "resnet50-scratch": {"recipe": "robust", "model": "resnet50"},
    "resnet18-pretrained": {"recipe": "robust", "model": "resnet18.a1_in1k", "pretrained": True},
}


def scores_of(arm: str, source: Path, target: Path, seed: int, out: Path, precision: str) -> dict[str, float]:
    run = out / f"{arm}-{source.stem}-{seed}"
    if not (run / "scores/metrics.json").exists():
        visionmlp.train(source, run, **ARMS[arm], seed=seed, precision=precision, resume=True)
        visionmlp.evaluate(run, [source, target], run / "scores", resamples=0, pictures=False)
    results = json.loads((run / "scores/metrics.json").read_text())
    internal, external = (scored["metrics"]["auroc"]["value"] for scored in results["sets"])
    model = results["models"][0]
    size = model["preprocessing"]["size"][0]
    return {"internal": internal, "external": external, "parameters": model["parameters"], "size": size}


def spread(values: list[float]) -> str:
    return f"{statistics.fmean(values):.3f}" + (f" ± {statistics.stdev(values):.3f}" if len(values) > 1 else "")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clinics", type=Path, nargs=2, metavar="SRC")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--arms", nargs="+", choices=ARMS, default=list(ARMS))
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--precision", default="auto")
    arguments = parser.parse_args()
    first, second = arguments.clinics
    print(f"| Arm | Parameters | px | Internal | {first.stem} → {second.stem} | {second.stem} → {first.stem} | Mean |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for arm in arguments.arms:
        there, back = (
            [scores_of(arm, source, target, seed, arguments.out, arguments.precision) for seed in arguments.seeds]
            for source, target in ((first, second), (second, first))
        )
        internal = statistics.fmean(run["internal"] for run in there + back)
        external = [spread([run["external"] for run in runs]) for runs in (there, back)]
        both = spread([(one["external"] + other["external"]) / 2 for one, other in zip(there, back, strict=True)])
        cells = [arm, f"{there[0]['parameters']:,}", str(there[0]["size"]), f"{internal:.3f}", *external, both]
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
