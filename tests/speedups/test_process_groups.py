import runpy

import pytest

from torchpace.speedups.engine.fallback import Unsupported
from torchpace.speedups.processes.groups import size_of_group

PREAMBLE = """
import argparse, collections, contextlib, itertools, os
args = argparse.Namespace(ranks=4)
config = {"workers": 5, "seeds": [1, 2, 3]}
Pair = collections.namedtuple("Pair", "count other")

def launch():
    process = Process()
    process.start()
    return process

def run_to_its_end():
    process = Process()
    process.start()
    process.join()

class Trainer:
    workers = 6

    def go(self):
        for _ in range(self.workers):
            launch()
"""


def sizes_seen(tmp_path, source):
    sizes = []

    class Process:
        def start(self):
            try:
                sizes.append(size_of_group())
            except Unsupported:
                sizes.append(None)

        def join(self, timeout=None):
            pass

        get = join

    (tmp_path / "job.py").write_text(PREAMBLE + source)
    runpy.run_path(str(tmp_path / "job.py"), {"Process": Process})
    return sizes


@pytest.mark.parametrize(
    ("source", "size"),
    [
        (
            "ps = [Process() for _ in range(3)]\nfor p in ps:\n  p.start()\nps[0].join()",
            3,
        ),
        ("for rank in range(args.ranks):\n  p = Process()\n  p.start()", 4),
        ("for rank in range(1, args.ranks + 3):\n  os.path.join('a', 'b')\n  launch()", 6),
        ("[launch() for _ in range(config['workers'])]", 5),
        ("[Process().start() for a in (1, 2) for b in config['seeds']]", 6),
        ("for n, (a, b) in enumerate(zip(config['seeds'], range(9))):\n  launch()", 3),
        ("for key, value in config.items():\n  config.get(key)\n  launch()", 2),
        ("for pair in itertools.product([1, 2], 'a b'.split()):\n  launch()", None),
        ("for pair in itertools.product([1, 2], [*config, 0]):\n  launch()", 6),
        (
            "pair = Pair(2, 0)\nfor _ in range(min(pair.count, len(config['seeds']))):\n  launch()",
            2,
        ),
        ("Trainer().go()", 6),
        ("a, b = Process(), Process()\na.start()\nb.start()\na.join()", 2),
        (
            "for epoch in range(9):\n  ps = [launch() for _ in range(2)]\n  [p.join() for p in ps]",
            2,
        ),
        ("launch()", 1),
        ("ps = []\nfor n in range(3):\n  p = launch()\n  ps.append(p)\n  print(len(ps))", 3),
        ("finish = lambda p: p.join()\nfor n in range(3):\n  p = launch()\n  finish(p)", None),
        ("for n in range(3):\n  with contextlib.nullcontext(launch()):\n    pass", None),
        ("for seed in range(4):\n  p = launch()\n  p.join()", 1),
        ("for seed in range(4):\n  launch().join(10)", 1),
        ("queue = Process()\nfor seed in range(4):\n  launch()\n  queue.get()", 1),
        ("for seed in range(4):\n  run_to_its_end()", 1),
        ("ps = []\nwhile len(ps) < 3:\n  ps.append(launch())", None),
        ("for _ in (n for n in range(3)):\n  launch()", None),
    ],
)
def test_a_group_is_known_from_its_first_member(tmp_path, source, size):
    assert set(sizes_seen(tmp_path, source)) == {size}


def test_a_property_is_not_evaluated_again(tmp_path):
    source = """
class Once:
    counts = [2]
    count = property(lambda self: self.counts.pop())
once = Once()
for _ in range(once.count):
    launch()
"""
    assert sizes_seen(tmp_path, source) == [None, None]
