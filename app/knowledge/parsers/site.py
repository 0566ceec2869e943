"""Fetches a site's pages, by its sitemap or by following links. Only the command may call this:
a server that fetched URLs on request could be pointed at its own network.
"""

from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import PurePosixPath
from urllib.parse import urldefrag, urlsplit
from urllib.robotparser import RobotFileParser

import httpx2
from bs4 import BeautifulSoup

from app.knowledge.parsers.document import DOCUMENT_SUFFIXES, check_document_size, parse_document
from app.knowledge.parsers.html import resolve_link
from app.knowledge.parsers.types import DocumentError, ParsedDocument

MAX_SITE_PAGES = 2000

_USER_AGENT = "Rapport"
_TIMEOUT_SECONDS = 30
_MAX_REDIRECTS = 10
_SUFFIXES = {
    "text/html": ".html",
    "application/xhtml+xml": ".html",
    "text/markdown": ".md",
    "text/plain": ".txt",
    "application/pdf": ".pdf",
    "application/vnd.openxmlformats-officedocument.wordprocessingml.document": ".docx",
    "application/xml": ".xml",
    "text/xml": ".xml",
}


@dataclass(frozen=True)
class _Download:
    url: str  # after redirects
    suffix: str  # by its media type, or else by its path
    data: bytes


def crawl_site(start_url: str) -> Iterator[tuple[str, ParsedDocument | DocumentError]]:
    """Yield the URL of each page with its content, or with the reason why it has none.

    From a sitemap, these are the pages that it lists on its own host. From a page, they are that
    page and those that links reach below its path. The site's robots.txt is obeyed.
    """
    with httpx2.Client(headers={"User-Agent": _USER_AGENT}, timeout=_TIMEOUT_SECONDS) as http:
        try:
            start = _download_url(http, start_url, scope="")
        except DocumentError as error:
            yield start_url, error
            return
        if start:
            yield from _crawl_from(http, start)
        else:
            yield start_url, DocumentError("It is not a page, a sitemap, a PDF or a DOCX file.")


def _crawl_from(
    http: httpx2.Client, start: _Download
) -> Iterator[tuple[str, ParsedDocument | DocumentError]]:
    origin = resolve_link(start.url, "/")
    follows_links = start.suffix != ".xml"
    scope = _get_scope(start.url) if follows_links else origin
    robots = _fetch_robots(http, origin)
    queue = deque([start.url])
    seen_urls = {start.url}
    for _ in range(MAX_SITE_PAGES):
        url = queue.popleft()
        try:
            download = start if url == start.url else _download_url(http, url, scope)
            if download and (download.url == url or download.url not in seen_urls):
                seen_urls.add(download.url)
                links = _list_links(download) if follows_links or download.suffix == ".xml" else []
                for link in links:
                    is_new = link.startswith(scope) and link not in seen_urls
                    if is_new and robots.can_fetch(_USER_AGENT, link):
                        seen_urls.add(link)
                        queue.append(link)
                if download.suffix != ".xml":
                    name = f"page{download.suffix}"
                    yield download.url, parse_document(name, download.data, download.url)
                elif download is start and not queue:
                    raise DocumentError(f"It is not a sitemap that lists pages of {origin}.")
        except DocumentError as error:
            yield url, error
        if not queue:
            return
    message = f"The site has over {MAX_SITE_PAGES} pages. Add each of its sections by its own URL."
    yield start.url, DocumentError(message)


def _get_scope(url: str) -> str:
    """Return the prefix of the URLs below `url`. An index page stands for its directory."""
    path = urlsplit(url).path
    is_directory = path.endswith("/") or PurePosixPath(path).stem == "index"
    return resolve_link(url, "." if is_directory else f"{path}/")


def _fetch_robots(http: httpx2.Client, origin: str) -> RobotFileParser:
    robots = RobotFileParser()
    download = None
    with suppress(DocumentError):  # most sites have no such file
        download = _download_url(http, f"{origin}robots.txt", origin)
    robots.parse(download.data.decode(errors="replace").splitlines() if download else [])
    return robots


def _list_links(download: _Download) -> list[str]:
    """Return the URLs in a sitemap, or a page's links other than those with a query."""
    if download.suffix == ".xml":
        locations = BeautifulSoup(download.data, "xml").select("url > loc, sitemap > loc")
        return [location.get_text(strip=True) for location in locations]
    if download.suffix != ".html":
        return []
    anchors = BeautifulSoup(download.data, "lxml").select("a[href]")
    urls = (urldefrag(resolve_link(download.url, str(anchor["href"]))).url for anchor in anchors)
    return [url for url in urls if "?" not in url]


def _download_url(http: httpx2.Client, url: str, scope: str) -> _Download | None:
    """Return None if `url` is in another format, or redirects to a URL outside `scope`."""
    try:
        for _ in range(_MAX_REDIRECTS):
            with http.stream("GET", url) as response:
                if response.next_request is None:
                    return _read_response(response)
                url = str(response.next_request.url)
            if not url.startswith(scope):
                return None
    except (httpx2.HTTPError, httpx2.InvalidURL) as error:
        raise DocumentError(f"It can't be fetched ({error or type(error).__name__}).") from error
    raise DocumentError(f"It redirects over {_MAX_REDIRECTS} times.")


def _read_response(response: httpx2.Response) -> _Download | None:
    if not response.is_success:
        raise DocumentError(f"The site answered with status {response.status_code}.")
    media_type = response.headers.get("content-type", "").partition(";")[0].strip().lower()
    suffix = _SUFFIXES.get(media_type) or PurePosixPath(response.url.path).suffix.lower()
    if suffix not in {*DOCUMENT_SUFFIXES, ".xml"}:
        return None
    data = bytearray()
    for part in response.iter_bytes():
        data += part
        check_document_size(len(data))
    return _Download(urldefrag(str(response.url)).url, suffix, bytes(data))
