"""Names each link of the built site that leads nowhere: `python docs/check_links.py SITE`.

`mkdocs build --strict` checks the sources, and passes a link to a file that the site leaves out.
"""

import sys
from html.parser import HTMLParser
from pathlib import Path
from urllib.parse import unquote, urljoin, urlsplit


class Page(HTMLParser):
    def __init__(self, path: Path) -> None:
        super().__init__()
        self.links: set[str] = set()
        self.anchors = {""}
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        for name, value in attrs:
            if value and name in ("href", "src"):
                self.links.add(value)
            elif value and name == "id":
                self.anchors.add(value)


def broken_links(site: Path) -> list[str]:
    """Links to other sites are not followed."""
    pages = {path: Page(path) for path in sorted(site.rglob("*.html"))}
    if not pages:
        return [f"{site} holds no page"]
    broken = []
    for path, page in pages.items():
        name = path.relative_to(site).as_posix()
        for link in sorted(page.links):
            address = urlsplit(urljoin(f"/{name}", link))
            if address.scheme or address.netloc:
                continue
            target = site / unquote(address.path).lstrip("/")
            if target.is_dir():
                target /= "index.html"
            if not target.is_file() or (target in pages and unquote(address.fragment) not in pages[target].anchors):
                broken.append(f"{name}: {link}")
    return broken


if __name__ == "__main__":
    sys.exit("\n".join(broken_links(Path(sys.argv[1]))) or None)
