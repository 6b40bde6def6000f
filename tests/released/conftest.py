import shutil

import pytest

from tests.released.inputs import write_clinic
from tests.released.observing import THRESHOLD_PATIENTS, THRESHOLD_RUN


@pytest.fixture(scope="session")
def sheet(tmp_path_factory):
    """The images that the stored run was trained on, in another place than they were then."""
    return write_clinic(tmp_path_factory.mktemp("clinic"), THRESHOLD_PATIENTS)


@pytest.fixture
def run(tmp_path):
    return shutil.copytree(THRESHOLD_RUN / "run", tmp_path / "run")
