"""Every benchmark's figures, in results.csv. `make docs` makes the manual's tables from it."""

import csv
import os
import subprocess
from pathlib import Path
from typing import NamedTuple

PATH = Path(__file__).with_name("results.csv")


class Figure(NamedTuple):
    table: str
    machine: str
    commit: str
    row: str
    column: str
    value: str


def read_figures() -> list[Figure]:
    with PATH.open(encoding="utf-8", newline="") as file:
        return [Figure(**line) for line in csv.DictReader(file)]


def record(table: str, row: str, cells: dict[str, str]) -> None:
    """Print a row. With MACHINE set to this machine's name, also keep it in place of the last."""
    print(" | ".join([row, *(f"{column} {value}" for column, value in cells.items())]), flush=True)
    if not (machine := os.environ.get("MACHINE")):
        return
    command = ["git", "rev-parse", "--short=7", "HEAD"]
    commit = subprocess.check_output(command, cwd=PATH.parent, text=True).strip()
    figures = read_figures()
    is_old = [(old.table, old.machine, old.row) == (table, machine, row) for old in figures]
    place = is_old.index(True) if any(is_old) else len(figures)
    figures = [figure for figure, goes in zip(figures, is_old) if not goes]
    figures[place:place] = [Figure(table, machine, commit, row, *cell) for cell in cells.items()]
    with PATH.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows([Figure._fields, *figures])


def markdown_table(name: str, first_heading: str) -> str:
    """One table for each machine, under a line that says where and when it was measured."""
    by_machine: dict[str, list[Figure]] = {}
    for figure in read_figures():
        if figure.table == name:
            by_machine.setdefault(figure.machine, []).append(figure)
    return "\n\n".join(_table(figures, first_heading) for figures in by_machine.values())


def _table(figures: list[Figure], first_heading: str) -> str:
    rows, columns, commits = (
        list(dict.fromkeys(getattr(figure, field) for figure in figures))
        for field in ("row", "column", "commit")
    )
    values = {(figure.row, figure.column): figure.value for figure in figures}
    lines = [[first_heading, *columns], ["---"] * (1 + len(columns))]
    lines += [[row, *(values.get((row, column), "") for column in columns)] for row in rows]
    caption = f"{figures[0].machine}, at {commits[0]}:\n\n"
    if len(commits) > 1:
        commit_of = {figure.row: figure.commit for figure in figures}
        for line, cell in zip(lines, ["Commit", "---", *map(commit_of.get, rows)]):
            line.append(cell)
        caption = f"{figures[0].machine}:\n\n"
    return caption + "\n".join(f"| {' | '.join(line)} |" for line in lines)
