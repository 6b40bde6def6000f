"""The settings of `predict`, `evaluate` and `explain`."""

from pathlib import Path
from typing import Literal

from pydantic import Field, NonNegativeInt, PositiveInt

from visionmlp.config.options import ImageSize, Options

BackendName = Literal["onnxruntime", "openvino"]


class ModelOptions(Options):
    device: str = Field("auto", title="DEVICE", description="auto (the default), cpu, cuda, cuda:N or mps")
    img_size: ImageSize | None = Field(
        None, title="N|HxW", description="run at this size in place of the one that the model was trained at"
    )


class LoadOptions(ModelOptions):
    backend: BackendName | None = Field(None, description="what runs an .onnx file (default: onnxruntime)")


class PredictOptions(LoadOptions):
    batch_size: PositiveInt | None = Field(None, description="images at a time (default: by their size)")


class EvaluateOptions(PredictOptions):
    split: Literal["train", "val", "test", "all"] | None = Field(
        None, description="which images of each source (default: test, else val, else all)"
    )
    kind: Literal["internal", "external"] | None = Field(
        None, description="state whether the sets are from the model's own sites (default: by its run folder)"
    )
    positive_class: str | None = Field(
        None, title="CLASS", description="the class that sensitivity is about (default: the model's)"
    )
    graded: bool | None = Field(
        None, description="take the classes, in their order, as grades, for kappa (default: by their names)"
    )
    real_labels: Path | None = Field(None, title="FILE", description="ImageNet-ReaL's real.json, to score against too")
    pictures: bool = Field(True, description="show the most confident mistakes in the report (default: yes)")
    resamples: NonNegativeInt = Field(1000, le=100_000, description="for the intervals (default: 1000; 0 for none)")
    seed: NonNegativeInt = Field(0, description="of the resampling (default: 0)")


class ExplainOptions(ModelOptions):
    target_class: str | None = Field(
        None, title="CLASS", description="the class whose evidence is shown (default: each model's prediction)"
    )
