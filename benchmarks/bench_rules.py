"""Each rule on its mistake, on a near miss and after its advice: `rules [gpu | RULE ...]`."""

import json
import sys

from benchmarks.mistakes import ON_A_GPU
from benchmarks.pairs import PYTHON, ROOT, timed_run
from benchmarks.results import record


def main():
    scripts = {path.stem.replace("_", "-") for path in (ROOT / "benchmarks/mistakes").glob("*.py")}
    rules = sys.argv[1:] or sorted(scripts - {"--init--", "training", "trial", *ON_A_GPU})
    rules = ON_A_GPU if rules == ["gpu"] else rules
    trials = [f"{rule}:{variant}" for rule in rules for variant in ("slow", "near", "fixed")]
    lines = timed_run([*PYTHON, "-m", "benchmarks.mistakes.trial", *trials]).stdout.splitlines()
    results = {(each["rule"], each["variant"]): each for each in map(json.loads, lines)}
    for rule in rules:
        slow, near, fixed = (results[rule, variant] for variant in ("slow", "near", "fixed"))
        checks = {
            "not named at its line": not slow["at_line"],
            "named on the near miss": rule in near["found"],
            "named after the advice": rule in fixed["found"],
        }
        cells = {
            "With the mistake": f"{slow['figure']:.3g} {slow['unit']}",
            "After the advice": f"{fixed['figure']:.3g} {fixed['unit']}",
        }
        if faults := [fault for fault, has_happened in checks.items() if has_happened]:
            cells["Wrong"] = "; ".join(faults)
        record("gpu-rules" if rule in ON_A_GPU else "rules", rule, cells)


if __name__ == "__main__":
    main()
