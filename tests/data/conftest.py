import urllib.request

import pytest


@pytest.fixture(autouse=True)
def offline(monkeypatch, tmp_path):
    """Only a loopback server answers, and downloads land in the test's own folder."""
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def open_loopback_only(url, timeout):
        if not url.startswith("http://127.0.0.1:"):
            raise urllib.error.URLError("no network")
        return direct.open(url, timeout=timeout)

    monkeypatch.setattr(urllib.request, "urlopen", open_loopback_only)
    monkeypatch.setenv("VISIONMLP_DATA", str(tmp_path / "downloads"))
