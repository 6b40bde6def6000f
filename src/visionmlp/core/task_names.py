"""The tasks, as a user names them and as a model stores them."""

from typing import Final, Literal

TaskName = Literal["classification", "multilabel", "regression"]

CLASSIFICATION: Final = "classification"
MULTILABEL: Final = "multilabel"
REGRESSION: Final = "regression"
