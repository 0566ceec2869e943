"""Helpers for pointer input, dialogs, network interception and page errors."""

from playwright.sync_api import Page, Route, expect

from tests.support.waiting import wait_until


def collect_page_errors(page: Page) -> list[str]:
    """Return a list that receives each uncaught error and CSP violation of `page`."""
    errors: list[str] = []
    page.on("pageerror", lambda error: errors.append(error.message))
    page.on("console", lambda line: "Security Policy" in line.text and errors.append(line.text))
    return errors


def close_dialog(page: Page, button_name: str) -> None:
    dialog = page.get_by_role("dialog")
    dialog.get_by_role("button", name=button_name).click()
    expect(dialog).to_be_hidden()


def click_again(page: Page, click_count: int) -> None:
    """Click wherever the pointer is. `click_count` is 2 in a double click, 1 in a double tap."""
    page.mouse.down(click_count=click_count)
    page.mouse.up(click_count=click_count)


def pause_timers(page: Page) -> None:
    """Stop the page's clock, so that a timer's delay can't elapse on a slow machine."""
    page.clock.pause_at(page.evaluate("Date.now()") / 1000 + 60)


def hold_requests(page: Page, url_pattern: str, times: int | None = 1) -> list[Route]:
    """Return a list that receives the next `times` matching requests, which stay pending."""
    routes: list[Route] = []
    page.route(url_pattern, lambda route: routes.append(route), times=times)
    return routes


def wait_for_request(page: Page, routes: list[Route]) -> Route:
    """Return the first request that `hold_requests` has put in `routes`."""
    # Playwright dispatches route handlers only during one of its calls.
    wait_until(lambda: page.evaluate("true") and routes, "an intercepted request", 30)
    return routes[0]
