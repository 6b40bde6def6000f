"""The settings of the commands that take a model: from `predict` and `evaluate` to `export`, `import` and `bench`."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, JsonValue, NonNegativeInt, PositiveInt, model_validator

from visionmlp.config.options import CommaSeparated, ImageSize, Options, Rate, Words, words
from visionmlp.config.recipe import Description, typed
from visionmlp.core.errors import UserError
from visionmlp.core.naming import option

BackendName = Literal["onnxruntime", "openvino"]
Split = Literal["train", "val", "test", "all"]
Form = Literal["plain", "eager", "fused", "compiled", "plain-onnx", "onnx", "int8", "openvino"]
ONNX_FORMS = ("plain-onnx", "onnx", "int8", "openvino")


_DEVICE = Field("auto", title="DEVICE", description="auto (the default), cpu, cuda, cuda:N or mps")
_FRAME = Field(None, description="the page or frame to take of a file with several, from 1 (default: the model's)")
_POSITIVE_CLASS = Field(
    (), title="CLASS", description="the class that sensitivity is about, or several together (default: the model's)"
)
_RELABELLED = Field(False, description="accept labels of the run's own images that have changed since training")


def _kinds(value: Any) -> tuple[str, ...]:
    if isinstance(value, dict):
        value = [f"{source}={kind}" for source, kind in value.items()]
    stated = words(value)
    if any(str(word).rpartition("=")[2] not in ("internal", "external") for word in stated):
        raise ValueError("a kind is internal or external")
    return stated


class ModelOptions(Options):
    device: str = _DEVICE
    img_size: ImageSize | None = Field(
        None, title="N|HxW", description="run at this size in place of the one that the model was trained at"
    )
    frame: PositiveInt | None = _FRAME


class LoadOptions(ModelOptions):
    backend: BackendName | None = Field(None, description="what runs an .onnx file (default: onnxruntime)")


class PredictOptions(LoadOptions):
    batch_size: PositiveInt | None = Field(None, description="images at a time (default: by their size)")


class TileOptions(Options):
    tile: PositiveInt | None = Field(
        None, title="PIXELS", description="cut each image into squares of this side, and answer for each"
    )
    map: Path | None = Field(
        None, title="FILE", description="also write the tiles' answers as a .png to look at, or a .tif for a GIS"
    )

    def check(self, per: str) -> None:
        if self.map and not self.tile:
            raise UserError(f"{option('map')} needs {option('tile')}.")
        if self.tile and per == "patient":
            raise UserError(f"{option('tile')} answers for each tile, so leave out {option('per', per)}.")


class EvaluateOptions(PredictOptions):
    split: Split | None = Field(None, description="which images of each source (default: test, else val, else all)")
    kind: Annotated[tuple[str, ...], BeforeValidator(_kinds)] = Field(
        (),
        title="[SOURCE=]KIND",
        description="internal or external: whether the sources, or one, are from the model's own sites (default: by "
        "its run folder)",
    )
    relabelled: bool = _RELABELLED
    positive_class: Words = _POSITIVE_CLASS
    by: Words = Field(
        (), title="COLUMN", description="also score subgroups; numbers go in quartiles, or are cut as in age:50,65"
    )
    carry: Words = Field((), title="COLUMN", description="copy these columns of the sheet into predictions.csv")
    predictions: Words = Field(
        (), title="FILE", description="a sheet of a reader's or another tool's predictions, to score and compare"
    )
    graded: bool | None = Field(
        None, description="take the classes, in their order, as grades, for kappa (default: by their names)"
    )
    real_labels: Path | None = Field(None, title="FILE", description="ImageNet-ReaL's real.json, to score against too")
    pictures: bool = Field(True, description="show the most confident mistakes in the report (default: yes)")
    resamples: NonNegativeInt = Field(1000, le=100_000, description="for the intervals (default: 1000; 0 for none)")
    seed: NonNegativeInt = Field(0, description="of the resampling (default: 0)")


class CalibrateOptions(Options):
    sensitivity: Rate | None = Field(None, title="S", description="set the threshold for this sensitivity, such as 0.9")
    specificity: Rate | None = Field(
        None, title="S", description="or for this specificity (default: the greatest sum of the two)"
    )
    positive_class: Words = _POSITIVE_CLASS
    per: Literal["image", "patient"] | None = Field(
        None, description="patient also fits a rule for patients (default: if the model has one)"
    )
    split: Split | None = Field(None, description="which images of the source (default: val, else train, else all)")
    relabelled: bool = _RELABELLED
    device: str = _DEVICE
    frame: PositiveInt | None = _FRAME


class ServeOptions(Description, LoadOptions):
    host: str = Field("127.0.0.1", title="ADDRESS", description="to listen on (default: 127.0.0.1, this machine alone)")
    port: NonNegativeInt = Field(8000, le=65535, description="to listen on (default: 8000; 0 takes any free one)")
    token: str | None = Field(
        None, title="TOKEN", description="what callers must give; another address needs one (default: $VISIONMLP_TOKEN)"
    )


class ExplainOptions(ModelOptions):
    target_class: str | None = Field(
        None, title="CLASS", description="the class whose evidence is shown (default: each model's prediction)"
    )


class ExportOptions(Description):
    img_size: ImageSize | None = Field(
        None, title="N|HxW", description="export for this size in place of the one that the model was trained at"
    )
    int8: bool = Field(
        False, description="quantise to 8 bits, for speed and size, and report the accuracy that it costs"
    )
    calibration_images: PositiveInt = Field(256, description="images that set int8's ranges (default: 256)")


class ListingOptions(Options):
    img_size: ImageSize | None = Field(None, title="N|HxW", description="image size (default: each model's own)")
    channels: PositiveInt = Field(3, description="input channels (default: 3)")
    classes: PositiveInt = Field(1000, description="number of classes (default: 1000)")


class ImportOptions(Options):
    weights: Literal["ema", "plain"] | None = Field(
        None, description="which to take from a file that has both (default: those that the family's authors evaluate)"
    )
    classes: Words = Field(
        (),
        title="NAME|FILE|DIR",
        description="the names in order, a file with one a line, the folder that train.py learnt from, or wordnet for "
        "ImageNet's ids (default for the authors' files: ImageNet's words for 1,000 classes, else numbers)",
    )
    model_args: dict[str, Any] = Field(
        {}, description="what the tensors cannot show: Caterpillar's shift, padding or combine; img_size; CCT's heads"
    )
    img_size: ImageSize | None = Field(None, title="N|HxW", description="the size that images are brought to")
    channels: PositiveInt | None = Field(None, description="1 for grey or 3 for colour, if a module does not show it")
    mean: Annotated[tuple[float, ...], CommaSeparated] = Field(
        (), title="X,...", description="what is subtracted from pixels of 0 to 1: one value, or one a channel"
    )
    std: Annotated[tuple[float, ...], CommaSeparated] = Field((), title="X,...", description="what then divides them")
    resize: Literal["squash", "pad", "crop"] | None = Field(None, description="how an image gets that size")
    crop_fraction: float | None = Field(None, description="of the shorter side that resizing by crop keeps")
    interpolation: Literal["bicubic", "bilinear", "lanczos", "nearest"] | None = Field(None, description="in resizing")


class BenchOptions(ListingOptions):
    forms: Annotated[tuple[Form, ...], CommaSeparated] = Field(
        ("eager", "fused"),
        min_length=1,
        title="FORM,...",
        description="of plain, eager, fused, compiled, plain-onnx, onnx, int8 and openvino (default: eager,fused)",
    )
    batch_size: Annotated[tuple[PositiveInt, ...], CommaSeparated] = Field(
        (1,), min_length=1, title="N,...", description="images a call (default: 1)"
    )
    train: bool = Field(False, description="time a training step with AdamW; the defaults become eager and 16 images")
    run_at: Annotated[tuple[ImageSize, ...], CommaSeparated] = Field(
        (), title="N|HxW,...", description="give these sizes to the model that is built for the image size"
    )
    model_args: Annotated[dict[str, JsonValue], BeforeValidator(typed)] = Field(
        {}, description="architecture arguments for every model, such as shift=2 depths=2,2"
    )
    rounds: PositiveInt = Field(7, description="how often each row takes its turn (default: 7)")
    device: str = _DEVICE
    precision: Literal["fp32", "bf16"] = Field("fp32", description="bf16 is mixed precision (default: fp32)")
    threads: Annotated[int, Field(ge=1, le=1024)] | None = Field(
        None, description="CPU threads (default: PyTorch's choice)"
    )

    @model_validator(mode="before")
    @classmethod
    def _defaults_for_training(cls, values: dict[str, Any]) -> dict[str, Any]:
        if values.get("train"):
            return {"forms": "eager", "batch_size": 16, **values}
        return values

    @model_validator(mode="after")
    def _forms_suit_the_rest(self) -> Self:
        for form in self.forms:
            if self.train and form in ("fused", *ONNX_FORMS):
                raise ValueError(
                    f"The form {form} cannot train. With {option('train', True)}, choose from plain, eager and compiled"
                )
            if form in ONNX_FORMS and (self.device not in ("auto", "cpu") or self.precision != "fp32"):
                advice = f"Drop {option('device')} and {option('precision')}"
                raise ValueError(f"The form {form} runs on the CPU, on float32 images. {advice}")
        given = {"img_size", "in_chans", "num_classes"} & set(self.model_args)
        if given:
            advice = f"Use {option('img_size')}, {option('channels')} or {option('classes')}"
            raise ValueError(f"{option('model_args')} cannot set {min(given)}. {advice}")
        return self

    @property
    def uses_onnx(self) -> bool:
        return any(form in ONNX_FORMS for form in self.forms)
