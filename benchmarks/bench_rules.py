"""Each rule on its mistake, on a near miss and after its advice: `rules [gpu | RULE ...]`."""

import json
import sys

from benchmarks.mistakes import ON_A_GPU
from benchmarks.pairs import PYTHON, ROOT, timed_run


def main():
    scripts = {path.stem.replace("_", "-") for path in (ROOT / "benchmarks/mistakes").glob("*.py")}
    rules = sys.argv[1:] or sorted(scripts - {"--init--", "training", "trial", *ON_A_GPU})
    rules = ON_A_GPU if rules == ["gpu"] else rules
    trials = [f"{rule}:{variant}" for rule in rules for variant in ("slow", "near", "fixed")]
    lines = timed_run([*PYTHON, "-m", "benchmarks.mistakes.trial", *trials]).stdout.splitlines()
    results = {(each["rule"], each["variant"]): each for each in map(json.loads, lines)}
    print("| Rule | Named at its line | Near miss | After the advice | Before | After |")
    for rule in rules:
        slow, near, fixed = (results[rule, variant] for variant in ("slow", "near", "fixed"))
        cells = [rule, "yes" if slow["at_line"] else "NO"]
        cells += ["NAMED" if rule in each["found"] else "silent" for each in (near, fixed)]
        cells += [f"{each['figure']:.3g} {each['unit']}" for each in (slow, fixed)]
        print(f"| {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
