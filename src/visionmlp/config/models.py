"""The settings of `models` and `import`."""

from typing import Any, Literal

from pydantic import Field, PositiveInt

from visionmlp.config.data import PathAsText
from visionmlp.config.options import ImageSize, Options


class ListingOptions(Options):
    img_size: ImageSize | None = Field(None, title="N|HxW", description="image size (default: each model's own)")
    channels: PositiveInt = Field(3, description="input channels (default: 3)")
    classes: PositiveInt = Field(1000, description="number of classes (default: 1000)")


class ImportOptions(Options):
    weights: Literal["ema", "plain"] | None = Field(
        None, description="which to take from a file that has both (default: those that the family's authors evaluate)"
    )
    classes: PathAsText = Field(
        None,
        title="FILE|wordnet",
        description="a file with one class name a line, or wordnet for ImageNet's ids such as n01440764 "
        "(default: ImageNet's words for 1,000 classes, else numbers)",
    )
    model_args: dict[str, Any] = Field(
        {}, description="what the tensors cannot show: Caterpillar's shift, padding or combine; img_size; CCT's heads"
    )
