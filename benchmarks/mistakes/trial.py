"""Watches the scripts, each in a fork of one process, so that torch is imported only once.

`python -m benchmarks.mistakes.trial RULE:VARIANT ...` prints a line of JSON for each.
"""

import contextlib
import importlib
import io
import json
import os
import sys
import tempfile
import traceback

import torch
import torch._dynamo  # an optimizer's first step would import it, in every fork

import torchpace


def watch_one(rule, variant):
    script = importlib.import_module(f"benchmarks.mistakes.{rule.replace('-', '_')}")
    torch.set_num_threads(1)
    torch.manual_seed(0)
    if hasattr(script, "prepare"):
        script.prepare(variant, os.getcwd())
    with contextlib.redirect_stderr(io.StringIO()), torchpace.watch() as report:
        figure = script.main(variant)
    with open(script.__file__) as source:
        marked = [number for number, line in enumerate(source, 1) if line.endswith("# here\n")]
    return {
        "rule": rule,
        "variant": variant,
        "figure": figure,
        "unit": getattr(script, "UNIT", "s"),
        "found": [found.rule for found in report.findings],
        "at_line": any(f.rule == rule and f.line in (marked or [f.line]) for f in report.findings),
        "verdict": str(report),
    }


if __name__ == "__main__":
    importlib.import_module("torchpace.watching")
    for trial in sys.argv[1:]:
        with tempfile.TemporaryDirectory() as folder:
            if os.fork() == 0:
                try:
                    os.chdir(folder)
                    print(json.dumps(watch_one(*trial.split(":"))), flush=True)
                except Exception:  # noqa: BLE001 - a fork must not fall back into the loop
                    traceback.print_exc()
                os._exit(0)
            os.wait()
