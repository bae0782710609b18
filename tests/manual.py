"""The manual's pages, taken apart into examples, commands and links."""

import re
import shlex
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[1]
PAGES = [
    page
    for pattern in ("README.md", "CONTRIBUTING.md", "CHANGELOG.md", "docs/*.md", "examples/*/*.md")
    for page in sorted(ROOT.glob(pattern))
]
SHELL_OPERATOR = re.compile(r"[();<>|&]+")


@dataclass(frozen=True)
class Excerpt:
    page: Path
    line: int
    text: str

    def __str__(self):
        return f"{self.page.relative_to(ROOT)}:{self.line}"


@cache
def _tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))


def blocks(language, holding=""):
    return [
        Excerpt(page, token.map[0] + 1, token.content)
        for page in PAGES
        for token in _tokens(page)
        if token.type == "fence" and token.info == language and holding in token.content
    ]


def block(page, holding):
    """The first example on this page that holds the text."""
    found = blocks("sh", holding) + blocks("python", holding) + blocks("yaml", holding)
    return next(it.text for it in found if it.page == ROOT / page)


def command_lines(script):
    """The arguments of each `shoal` command in a shell script."""
    for line in script.replace("\\\n", " ").splitlines():
        if found := re.search(r"(?:^|[\s(/])shoal ([a-z-].*)", line.partition("# ")[0]):
            lexer = shlex.shlex(found[1], posix=True, punctuation_chars=True)
            lexer.whitespace_split = True
            words = []
            while (word := lexer.get_token()) is not None and not SHELL_OPERATOR.fullmatch(word):
                words.append(word)
            yield words


def _inline(page):
    return [child for token in _tokens(page) for child in token.children or ()]


def code_spans(page):
    return [it.content for it in _inline(page) if it.type == "code_inline"]


def links(page):
    return [target for it in _inline(page) if (target := it.attrGet("href") or it.attrGet("src"))]


def anchors(page):
    """As GitHub makes them from the headings."""
    tokens = _tokens(page)
    titles = (tokens[n + 1].content for n, it in enumerate(tokens) if it.type == "heading_open")
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}
