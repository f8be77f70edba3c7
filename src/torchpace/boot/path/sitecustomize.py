"""The only module that a job finds on PYTHONPATH. It chains to any other, then attaches us."""

import importlib.machinery
import importlib.util
import os
import sys


def _load(spec: importlib.machinery.ModuleSpec) -> None:
    sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)  # type: ignore[union-attr]


def _boot() -> None:
    here = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != here]
    theirs = importlib.machinery.PathFinder.find_spec("sitecustomize")

    # By location: the job's interpreter may lack us, and must not see our site-packages.
    installed_in = os.path.dirname(os.path.dirname(os.path.dirname(here)))
    ours = importlib.machinery.PathFinder.find_spec("torchpace", [installed_in])
    if ours and sys.version_info[:2] >= (3, 8) and "torchpace" not in sys.modules:
        _load(ours)
        from torchpace import startup

        startup.attach()
    if theirs:
        _load(theirs)


_boot()
