import pytest

pytest.importorskip("starlette")

from tests.inference.helpers import make_checking_model
from tests.serving.helpers import running


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return make_checking_model(tmp_path_factory.mktemp("served") / "net", ("<b>glaucoma</b>", "normal"))


@pytest.fixture(scope="module")
def server(model, tmp_path_factory):
    with running(model, tmp_path_factory.mktemp("server")) as started:
        yield started
