"""The manual stays true: generated pages are current, links lead somewhere, examples run."""

import re
from pathlib import Path

import pytest

from docs import generate

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *(p for p in (ROOT / "docs").rglob("*.md") if "parts" not in p.parts)]


def test_generated_pages_are_current():
    for path, text in generate.pages().items():
        is_current = path.read_text(encoding="utf-8") == text
        assert is_current, f"{path.name} is out of date: run `make docs`"


@pytest.mark.parametrize(
    ("package", "headings"),
    [
        ("rules", ["What it measures", "Fix"]),
        ("speedups", ["What it does", "When it applies", "Falls back"]),
    ],
)
def test_every_rule_and_speedup_has_its_page(package, headings):
    for name, _, page, _ in generate.modules(package):
        assert re.findall(r"(?m)^## (.*)", page) == headings, name


def test_links_lead_somewhere():
    broken = [
        f"{page.name}: {target}"
        for page in PAGES
        for target in re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text(encoding="utf-8"))
        if not (page.parent / target).exists()
    ]
    assert broken == []


def test_whole_examples_run(script, python):
    """A block that begins with its imports is whole; any other is a fragment."""
    text = "".join(page.read_text(encoding="utf-8") for page in PAGES)
    examples = re.findall(r"```python\n(import torch, torchpace\n.*?)```", text, re.DOTALL)
    assert examples
    python(script("\n".join(examples)))
