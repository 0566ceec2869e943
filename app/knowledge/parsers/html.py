"""HTML as Markdown, without navigation."""

from urllib.parse import urljoin

from bs4 import BeautifulSoup, Tag
from markdownify import MarkdownConverter

from app.knowledge.parsers.types import ExtractedText, Page

_NON_CONTENT = (
    "script, style, noscript, template, svg, img, iframe, select, nav, [aria-hidden=true], "
    "[role=dialog], [role=alertdialog], "
    "[role=navigation], [role=search], [role=banner], [role=contentinfo]"
)
_PAGE_FRAME = "header:not(:has(h1)), footer, aside"
_CONVERTER = MarkdownConverter(heading_style="ATX", bullets="-", table_infer_header=True)


def parse_html(data: bytes, url: str | None = None) -> ExtractedText:
    """Return the main content of the page `data`. Links become absolute if `url` is given."""
    soup = BeautifulSoup(data, "lxml")
    title = soup.title.get_text(strip=True) if soup.title else None
    content = soup.select_one("main, [role=main]")
    if content is None:
        content = soup.body or soup
        for element in content.select(_PAGE_FRAME):
            if not element.find_parent("article"):
                element.extract()
    if url:
        for link in content.select("a[href]:not([href^='#'])"):
            link["href"] = resolve_link(url, str(link["href"]))
    return ExtractedText([Page(_convert_element(content))], title)


def convert_html(fragment: str) -> str:
    """Return the HTML `fragment` as Markdown."""
    return _convert_element(BeautifulSoup(fragment, "lxml"))


def resolve_link(base_url: str, href: str) -> str:
    """Return `href` as an absolute URL, or "" if it is malformed."""
    try:
        return urljoin(base_url, href)
    except ValueError:
        return ""


def _convert_element(content: Tag) -> str:
    for element in content.select(_NON_CONTENT):
        element.extract()
    for link in content.select("a[href^='#']"):
        if not any(map(str.isalnum, link.get_text())):  # a heading's permalink, such as "#"
            link.extract()
    # Each of these names the text after it, as the questions of an FAQ do.
    for element in content.select("summary, dt"):
        element.name = "h6"
    for element in content.select("dd, dl"):
        element.name = "div"
    return _CONVERTER.convert_soup(content).strip("\n")
