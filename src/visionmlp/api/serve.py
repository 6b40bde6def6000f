"""`visionmlp.serve`"""

from visionmlp.api.arguments import Size, given, public
from visionmlp.config.evaluation import BackendName, ServeOptions
from visionmlp.inference.loading import Model
from visionmlp.serving.run import run_server


@public(ServeOptions)
def serve(
    model: Model,
    *,
    host: str = "127.0.0.1",
    port: int = 8000,
    token: str | None = None,
    device: str = "auto",
    img_size: Size | None = None,
    backend: BackendName | None = None,
) -> None:
    """Serve a page that classifies dropped files, and `POST /predict` for programs, until interrupted.

    Args:
        model: what `load` takes or returns.
    """
    run_server(model, ServeOptions.parse(given(locals(), ServeOptions)))
