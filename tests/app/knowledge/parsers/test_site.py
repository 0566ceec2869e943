from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import pytest

from app.knowledge.parsers.site import crawl_site
from app.knowledge.parsers.types import DocumentError

LINKS = ["a.html#top", "gone.html", "private.html", "logo.png", "../blog.html", "a.html?sort=1"]


@pytest.fixture
def site_url(tmp_path):
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        url = f"http://127.0.0.1:{server.server_port}/"
        navigation = "".join(f'<a href="{link}">link</a>' for link in LINKS)
        files = {
            "robots.txt": "User-agent: *\nDisallow: /help/private",
            "help/index.html": f"<nav>{navigation}</nav><p>Welcome.</p>",
            "help/a.html": '<p>Page A.</p><nav><a href="./">back</a></nav>',
            "help/private.html": "<p>Private.</p>",
            "help/logo.png": "",
            "blog.html": '<p>Blog.</p><nav><a href="help/a.html">A</a></nav>',
            "sitemap.xml": f"<sitemapindex><sitemap><loc>{url}b.xml</loc></sitemap></sitemapindex>",
            "b.xml": '<urlset xmlns="http://www.sitemaps.org/schemas/sitemap/0.9">'
            f"<url><loc>{url}blog.html</loc></url></urlset>",
        }
        (tmp_path / "help").mkdir()
        for name, text in files.items():
            (tmp_path / name).write_text(text)
        Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield url
        server.shutdown()


def crawl_texts(site_url, path):
    return {
        url.removeprefix(site_url): (
            str(result) if isinstance(result, DocumentError) else result.chunks[0].text
        )
        for url, result in crawl_site(site_url + path)
    }


def test_crawl_site_follows_links_below_start_path(site_url):
    assert crawl_texts(site_url, "help") == {
        "help/": "Welcome.",
        "help/a.html": "Page A.",
        "help/gone.html": "The site answered with status 404.",
    }


def test_crawl_site_reads_nested_sitemap_without_following_links(site_url):
    assert crawl_texts(site_url, "sitemap.xml") == {"blog.html": "Blog."}


def test_crawl_site_fetches_single_page(site_url):
    assert crawl_texts(site_url, "blog.html") == {"blog.html": "Blog."}


def test_crawl_site_reports_page_limit(site_url, monkeypatch):
    monkeypatch.setattr("app.knowledge.parsers.site.MAX_SITE_PAGES", 2)
    *_, (_, error) = crawl_site(f"{site_url}help/")
    assert "over 2 pages" in str(error)
