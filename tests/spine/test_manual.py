"""The manual's examples run, and it names all that users can script against."""

import re
import shlex
from pathlib import Path

import pytest

import stallmap
from stallmap.api.reporting import demo_path
from stallmap.model.tables import SCHEMAS

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def commands(page):
    lines = "".join(blocks(page, "sh")).replace("\\\n", " ").splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("stallmap ")]


def scripts(page):
    """Python examples on the demo's files. The others stand in for the reader's own code."""
    return [code for code in blocks(page, "python") if '"demo/' in code]


def name_of(page):
    return str(page.relative_to(ROOT))


@pytest.mark.parametrize("page", [p for p in PAGES if commands(p) or scripts(p)], ids=name_of)
def test_examples_run(page, cli):
    assert cli("demo", "--copy", "demo").code == 0
    for words in commands(page):
        outcome = cli(*words)
        assert outcome.code == 0, (words, outcome.err)
    for code in scripts(page):
        exec(code, {})


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\(([^):#]*)(?:#([^)]*))?\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text().lower(), re.MULTILINE)
            assert anchor in {re.sub(r"[^\w -]", "", text).replace(" ", "-") for text in headings}


def test_no_example_needs_the_checkout():
    assert [name_of(page) for page in PAGES if "tests/fixtures" in page.read_text()] == []


def test_the_walkthrough_follows_the_demo(cli):
    page = ROOT / "docs" / "walkthrough.md"
    quoted = re.findall(r"^\d\. (.*)  \[", "".join(blocks(page, "text")), re.MULTILINE)
    assert quoted == [finding["title"] for finding in cli("demo", "--json").json["findings"]]
    removed = re.findall(r"^-(.*)", "".join(blocks(page, "diff")), re.MULTILINE)
    assert removed
    assert set(removed) <= set((demo_path() / "train.py").read_text().splitlines())


def test_every_column_is_documented():
    sections = [text for page in PAGES for text in page.read_text().split("\n## `")[1:]]
    named = {text.partition("`")[0]: set(re.findall(r"`(\w+)`", text)) for text in sections}
    assert {name: set(schema) - named[name] for name, schema in SCHEMAS.items()} == {
        name: set() for name in SCHEMAS
    }


def test_every_public_name_is_documented():
    named = set(re.findall(r"`(\w+)", (ROOT / "docs" / "api.md").read_text()))
    assert set(stallmap.__all__) <= named
