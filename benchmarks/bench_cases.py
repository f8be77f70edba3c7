"""`why` on scripts whose cause is known (model-labelled, in each folder's key.json)."""

import json
import tempfile
from pathlib import Path

from benchmarks.pairs import ROOT, TORCHPACE, timed_run
from benchmarks.results import record


def findings(script):
    with tempfile.TemporaryDirectory() as folder:
        answer = Path(folder, "why.json")
        timed_run([*TORCHPACE, "why", "--out", folder, "--json", str(answer), str(script)])
        return [(each["rule"], each["line"]) for each in json.loads(answer.read_text())["findings"]]


def main():
    slow, healthy, fixed = [], [], []
    for folder in (ROOT / "tests/cases", ROOT / "tests/styles"):
        for name, key in json.loads((folder / "key.json").read_text()).items():
            found = findings(folder / name)
            print(name, found, flush=True)
            if key["healthy"]:
                healthy.append(not found)
            else:
                slow.append(bool(found) and found[0][1] in key["lines"])
            if (mended := folder / name.replace(".py", "_fixed.py")).exists():
                left = findings(mended)
                print(mended.name, left, flush=True)
                fixed.append(bool(found) and found[0][0] not in dict(left))
    rows = {
        "Slow: the first finding is at a labelled line": slow,
        "Healthy: there is no finding": healthy,
        "Fixed: the finding is gone": fixed,
    }
    for row, outcomes in rows.items():
        record("cases", row, {"Right": f"{sum(outcomes)} of {len(outcomes)}"})


if __name__ == "__main__":
    main()
