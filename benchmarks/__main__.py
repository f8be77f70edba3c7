"""Run every `bench_*` module, or the one named, with any further arguments passed to it."""

import pkgutil
import subprocess
import sys

import benchmarks

modules = [found.name for found in pkgutil.iter_modules(benchmarks.__path__)]
names = [module.removeprefix("bench_") for module in modules if module.startswith("bench_")]
if sys.argv[1:] and sys.argv[1] not in names:
    sys.exit(f"usage: python -m benchmarks [{' | '.join(names)}] [ARGS]")
for name in sys.argv[1:2] or names:
    print(f"== {name}", flush=True)
    subprocess.run([sys.executable, "-m", f"benchmarks.bench_{name}", *sys.argv[2:]], check=True)
