import pytest


@pytest.fixture
def open_report(browser):
    """Opens a page offline, with its own policy against scripts off, so that escaping alone is tested.

    The page must ask for nothing but itself, and cause no error or dialog.
    """
    context = browser.new_context(offline=True, bypass_csp=True, viewport={"width": 1100, "height": 900})
    context.set_default_timeout(180_000)
    events = []

    def open_page(folder):
        page, address = context.new_page(), (folder / "report.html").as_uri()
        page.on("request", lambda r: None if r.url == address or r.url.startswith("data:") else events.append(r.url))
        page.on("dialog", lambda dialog: (events.append(dialog.message), dialog.dismiss()))
        page.on("pageerror", lambda error: events.append(error.message))
        page.on("console", lambda message: events.append(message.text))
        page.goto(address)
        return page

    yield open_page
    context.close()
    assert events == []
