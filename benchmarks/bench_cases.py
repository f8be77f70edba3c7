"""`why` on scripts whose cause is known (model-labelled, in each folder's key.json)."""

import json
import tempfile
from pathlib import Path

from benchmarks.pairs import ROOT, TORCHPACE, timed_run


def findings(script):
    with tempfile.TemporaryDirectory() as folder:
        answer = Path(folder, "why.json")
        timed_run([*TORCHPACE, "why", "--out", folder, "--json", str(answer), str(script)])
        return [(each["rule"], each["line"]) for each in json.loads(answer.read_text())["findings"]]


def main():
    for folder in (ROOT / "tests/cases", ROOT / "tests/styles"):
        for name, key in json.loads((folder / "key.json").read_text()).items():
            found = findings(folder / name)
            is_right = not found if key["healthy"] else bool(found) and found[0][1] in key["lines"]
            row = f"{name}: {'right' if is_right else 'WRONG'} {found}"
            if (fixed := folder / name.replace(".py", "_fixed.py")).exists():
                left = findings(fixed)
                is_gone = found and found[0][0] not in dict(left)
                row += f"; fixed: {'gone' if is_gone else 'STILL THERE'} {left}"
            print(row, flush=True)


if __name__ == "__main__":
    main()
