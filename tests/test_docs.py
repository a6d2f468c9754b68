"""The Python code of every page runs, and its links lead somewhere."""

import pathlib
import re
import subprocess
import sys
import urllib.parse

import pytest
from markdown_it import MarkdownIt

ROOT = pathlib.Path(__file__).resolve().parent.parent
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])


def tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))


def code(page):
    """The page's Python blocks as one program, whose line numbers are those of the page."""
    program = ""
    for token in tokens(page):
        if token.type == "fence" and token.info in ("python", "py"):
            program += "\n" * (token.map[0] + 1 - program.count("\n")) + token.content
    return program


def anchors(page):
    """Of the headings, as GitHub spells them."""
    parsed = tokens(page)
    titles = [parsed[i + 1].content for i, x in enumerate(parsed) if x.type == "heading_open"]
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}


def broken_links(page):
    spans = [span for token in tokens(page) for span in token.children or []]
    for link in filter(None, (span.attrGet("href") or span.attrGet("src") for span in spans)):
        url = urllib.parse.urlsplit(urllib.parse.unquote(link))
        target = page.parent / (url.path or page.name)
        if url.scheme:
            continue
        if not target.exists() or (url.fragment and url.fragment not in anchors(target)):
            yield link


@pytest.mark.parametrize("page", list(filter(code, PAGES)), ids=lambda page: page.name)
def test_code_runs(page, tmp_path):
    """In a process of its own, with JAX's default settings, as a reader would run it."""
    script = tmp_path / f"{page.name}.py"
    script.write_text(code(page), encoding="utf-8")
    subprocess.run([sys.executable, script], check=True, cwd=tmp_path)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    assert not list(broken_links(page))


def test_planted_faults_are_found(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "# A `qr_pullback`, then\n"
        "[a](#a-qr_pullback-then) [b](page.md#b) ![c](c.png) [d](https://example.org)\n"
        "```python\nx = 0\n```\n```sh\nls\n```\n```python\n1 / x\n```\n"
    )
    assert list(broken_links(page)) == ["page.md#b", "c.png"]
    assert code(page) == "\n\n\nx = 0\n\n\n\n\n\n1 / x\n"
