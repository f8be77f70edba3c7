"""Each table of a report as a CSV file."""

import csv
from collections import defaultdict
from pathlib import Path
from typing import Any

from torchpace.report.panels import Subject, View

FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def write_csv_files(folder: Path, views: list[View], subjects: list[Subject]) -> None:
    """Tables of the same kind share a file, with the trace named in the first columns."""
    records: dict[str, list[dict[str, Any]]] = defaultdict(list)
    sources: list[tuple[View, dict[str, Any]]] = [(view, {}) for view in views]
    seen = set()
    for subject in subjects:
        for view in subject.views:
            if id(view) not in seen:
                seen.add(id(view))
                own = {"worker": subject.worker, "span": subject.span}
                sources.append((view, {"run": subject.run} | ({} if view.is_of_run else own)))
    for view, whose in sources:
        for table in view.tables():
            keys = [column.key for column in table.columns]
            records[table.name] += [whose | dict(zip(keys, row)) for row in table.rows]

    folder.mkdir(parents=True, exist_ok=True)
    for name, rows in records.items():
        with (folder / f"{name}.csv").open("w", encoding="utf-8", newline="") as file:
            writer = csv.writer(file)
            writer.writerow(rows[0])
            writer.writerows(map(_cell, row.values()) for row in rows)


def _cell(value: Any) -> Any:
    """A spreadsheet would run text that starts like a formula."""
    return f"'{value}" if isinstance(value, str) and value.startswith(FORMULA_STARTS) else value
