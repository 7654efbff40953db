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
