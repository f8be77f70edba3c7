"""rnn_ddp.py under `torchpace run` and plain `python`, at 1, 2 and 4 ranks."""

import argparse

from benchmarks.pairs import compare_workload

ROWS = ["gru:1", "gru:2", "gru:4", "lstm:1", "lstm:2"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", nargs="+", default=ROWS, metavar="CELL:RANKS")
    parser.add_argument("--epochs", default="20")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    for row in options.rows:
        cell, ranks = row.split(":")
        arguments = "--cell", cell, "--ranks", ranks, "--epochs", options.epochs
        compare_workload("rnn", "rnn_ddp.py", *arguments, rounds=options.rounds)


if __name__ == "__main__":
    main()
