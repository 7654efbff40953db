import pytest

from stallmap.report.html import render_html
from stallmap.report.summary import Page


@pytest.fixture
def open_page(open_report, tmp_path):
    """Open sections and findings as a page."""

    def visit(sections, findings=(), **context_options):
        page = Page(title="job", verdict="", sections=sections, findings=findings)
        (tmp_path / "page.html").write_text(render_html(page), "utf-8")
        return open_report(tmp_path / "page.html", **context_options)

    return visit


@pytest.fixture
def touch(browser):
    """Put fingers on a page, or move them."""
    if browser.browser_type.name != "chromium":
        pytest.skip("Playwright can send touches only to Chromium")
    sessions = {}

    def send(page, event, *fingers):
        if page not in sessions:
            sessions[page] = page.context.new_cdp_session(page)
        sessions[page].send("Input.dispatchTouchEvent", {"type": event, "touchPoints": fingers})

    return send
