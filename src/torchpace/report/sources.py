"""Where the source files that a report names are on this machine, for its editor links."""

import contextlib
import os
import sys
from collections import defaultdict
from pathlib import Path

MOST_NAMES_SEARCHED = 20_000


def find_sources(files: set[str], directory: str) -> dict[str, str]:
    """Absolute paths for the relative ones. The profiler cuts sys.path's folders off a path."""
    roots = [os.path.abspath(root) for root in (directory, "", *sys.path)]
    relative = sorted(file for file in files if not os.path.isabs(file))
    found = {}
    for file in relative:
        if home := next(filter(os.path.isfile, (os.path.join(root, file) for root in roots)), None):
            found[file] = home
    # The script's own folder was on the traced process's path, but is not on ours.
    if missing := [file for file in relative if file not in found]:
        nearby = _python_files_under(roots[0])
        for file in missing:
            ending = os.sep + os.path.normpath(file)
            homes = [path for path in nearby[os.path.basename(file)] if path.endswith(ending)]
            if len(homes) == 1:
                found[file] = homes[0]
    return {file: Path(home).as_posix() for file, home in found.items() if home.isprintable()}


def _python_files_under(root: str) -> dict[str, list[str]]:
    """Nearest first, until enough has been seen: a data set may lie here too."""
    files: dict[str, list[str]] = defaultdict(list)
    folders, seen = [root], 0
    for folder in folders:
        with contextlib.suppress(OSError), os.scandir(folder) as entries:
            for entry in entries:
                if (seen := seen + 1) > MOST_NAMES_SEARCHED:
                    return files
                if entry.name.endswith(".py"):
                    files[entry.name].append(entry.path)
                elif entry.is_dir(follow_symlinks=False) and not entry.name.startswith("."):
                    folders.append(entry.path)
    return files
