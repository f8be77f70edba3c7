"""`make docs`: the reference pages from docstrings, and the benchmarks' tables from their data."""

import ast
import re
from pathlib import Path

from benchmarks.results import markdown_table

DOCS = Path(__file__).parent
SOURCE = DOCS.parent / "src" / "torchpace"
_NOTICE = "<!-- Made by `make docs` from the docstrings in src/torchpace/{}/. -->\n"
_TABLE = re.compile(r"(<!-- table (\S+): (.*?) ?-->\n).*?(<!-- end -->)", re.DOTALL)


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


def with_tables(path):
    """Each `<!-- table NAME: First heading -->` is followed by that table, up to `<!-- end -->`."""
    text = path.read_text(encoding="utf-8")
    return _TABLE.sub(lambda at: f"{at[1]}{markdown_table(at[2], at[3])}\n{at[4]}", text)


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
        **{path: with_tables(path) for path in (DOCS / "benchmarks").glob("*.md")},
    }


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, encoding="utf-8")
