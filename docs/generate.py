"""Writes the reference pages from the docstrings of rules, speed-ups and changes: `make docs`."""

import ast
import re
from pathlib import Path

DOCS = Path(__file__).parent
SOURCE = DOCS.parent / "src" / "torchpace"
_NOTICE = "<!-- Made by `make docs` from the docstrings in src/torchpace/{}/. -->\n"


def modules(package):
    """Each module's name as users type it, its summary, the rest of its page, and its source."""
    for path in sorted((SOURCE / package).glob("[a-z]*.py")):
        source = path.read_text(encoding="utf-8")
        summary, _, rest = ast.get_docstring(ast.parse(source)).partition("\n\n")
        yield path.stem.replace("_", "-"), " ".join(summary.split()), rest, source


def page(package, introduction, column, cell):
    rows = [f"| Name | {column} | |", "|---|---|---|"]
    sections = []
    for name, summary, rest, source in modules(package):
        rows.append(f"| [{name}](#{name}) | {cell(source)} | {summary} |")
        sections.append(f"## {name}\n\n{summary}\n\n" + re.sub(r"(?m)^## ", "### ", rest))
    top = (DOCS / "parts" / introduction).read_text(encoding="utf-8")
    return "\n".join([_NOTICE.format(package), top, *rows, "", "\n\n".join(sections), ""])


def pages():
    def evidence(source):
        return "recordings, traces" if "def check_traces" in source else "recordings"

    def exactness(source):
        found = re.search(r"Exactness\.(\w+)", source)
        return found[1].lower().replace("_", "-") if found else "changes-training"

    return {
        DOCS / "rules.md": page("rules", "rules.md", "Judges", evidence),
        DOCS / "speedups.md": page("speedups", "speedups.md", "Class", exactness),
        DOCS / "changes.md": page("tune/changes", "changes.md", "Class", exactness),
    }


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, encoding="utf-8")
