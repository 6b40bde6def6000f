"""The settings of `export`."""

from pydantic import Field, PositiveInt

from visionmlp.config.options import ImageSize, Options


class ExportOptions(Options):
    img_size: ImageSize | None = Field(
        None, title="N|HxW", description="export for this size in place of the one that the model was trained at"
    )
    int8: bool = Field(
        False, description="quantise to 8 bits, for speed and size, and report the accuracy that it costs"
    )
    calibration_images: PositiveInt = Field(256, description="images that set int8's ranges (default: 256)")
