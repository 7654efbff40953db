import json
import os
import shutil
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import settings

from stallmap.cli.main import main

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")

TESTS = Path(__file__).parent
CORPUS = TESTS.parent.parent / "shared" / "corpus"
BROWSERS = {
    "chromium": (["chromium", "chromium-browser", "google-chrome"], {"args": ["--disable-quic"]}),
    # This channel drives an ordinary Firefox, and not Playwright's own build.
    "firefox": (["firefox", "firefox-esr"], {"channel": "moz-firefox"}),
}


def pytest_addoption(parser):
    parser.addoption("--browser", choices=list(BROWSERS), default="chromium")


def pytest_configure(config):
    config.addinivalue_line("markers", "browser: opens a page; set on each test that does")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "browser" in item.fixturenames:
            item.add_marker("browser")


def pytest_runtest_setup(item):
    if item.get_closest_marker("corpus") and not CORPUS.is_dir():
        pytest.skip("the real profiler files in ../shared/corpus are not here")


@pytest.fixture(scope="session", autouse=True)
def _private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def corpus():
    return CORPUS


@pytest.fixture(scope="session")
def fixtures():
    return TESTS / "fixtures"


@dataclass
class Outcome:
    code: int
    out: str
    err: str

    @property
    def json(self):
        assert self.code == 0, self.err
        return json.loads(self.out, parse_constant=pytest.fail)


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Run a command in this process, in an empty working folder."""
    monkeypatch.chdir(tmp_path)

    def run(*words):
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            main([str(word) for word in words])
        return Outcome(stop.value.code or 0, *capsys.readouterr())

    return run


@pytest.fixture(scope="session")
def browser(request):
    kind = request.config.getoption("--browser")
    setting, (names, options) = f"STALLMAP_{kind.upper()}", BROWSERS[kind]
    path = next(filter(None, map(shutil.which, [os.environ.get(setting, ""), *names])), None)
    if path is None:
        reason = f"no {kind.title()} on PATH or in {setting}"
        (pytest.fail if os.environ.get("CI") or kind != "chromium" else pytest.skip)(reason)
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        started = playwright[kind].launch(executable_path=path, **options)
        yield started
        started.close()


@pytest.fixture
def open_report(browser):
    """Open an HTML file offline. The test fails on any console error, dialog or request."""
    problems, contexts = [], []

    def visit(path, **context_options):
        context = browser.new_context(offline=True, **context_options)
        contexts.append(context)
        page, url = context.new_page(), Path(path).absolute().as_uri()
        local = (url, "data:", "blob:")
        page.on("console", lambda m: m.type == "error" and problems.append(m.text))
        page.on("pageerror", lambda error: problems.append(str(error)))
        page.on("dialog", lambda dialog: (problems.append(dialog.message), dialog.dismiss()))
        page.on("request", lambda r: r.url.startswith(local) or problems.append(r.url))
        page.goto(url)
        page.evaluate("stallmap.drawAll()")
        return page

    yield visit
    for context in contexts:
        context.close()
    assert problems == []
