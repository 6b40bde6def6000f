import pytest

from visionmlp.tasks import Calibration
from visionmlp.tasks.grounds import Ground, grounds_for

GRADES = {"0": 0.5, "1": 0.2, "2": 0.3}


@pytest.mark.parametrize(
    ("probability", "threshold", "text"),
    [
        (0.2779, 0.2781, "27.79%, below the threshold of 27.81%"),
        (0.3, 0.3, "30.0%, at the threshold"),
        (1.0, 0.99999, ">99.999%, above the threshold of 99.999%"),
        (0.2, 0.0002, "20.00%, above the threshold of 0.02%"),
        (1e-9, None, "<0.1%"),
    ],
)
def test_rounding_never_hides_the_side_of_the_threshold(probability, threshold, text):
    assert Ground("a", probability, threshold).text == text


@pytest.mark.parametrize(
    ("calibration", "grounds"),
    [
        (Calibration(), [("0", 0.5, None)]),
        (Calibration(positive_classes=("1", "2"), threshold=0.4), [("1 or 2", 0.5, 0.4)]),
        (Calibration(positive_class="2"), [("2", 0.3, None), ("0", 0.5, None)]),
        (Calibration(task="multilabel", thresholds=(0.6, 0.2, 0.1)), [("2", 0.3, 0.1), ("1", 0.2, 0.2)]),
        (Calibration(task="multilabel", thresholds=(0.9, 0.25, 0.9)), [("1", 0.2, 0.25)]),
    ],
)
def test_the_grounds_are_the_probabilities_that_decided(calibration, grounds):
    assert grounds_for(GRADES, calibration) == grounds
