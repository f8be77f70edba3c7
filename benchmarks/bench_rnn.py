"""rnn_ddp.py under `torchpace run` and plain `python`, at 1, 2 and 4 ranks."""

import argparse
import statistics

from benchmarks.pairs import compare_workload

ROWS = ["gru:1", "gru:2", "gru:4", "lstm:1", "lstm:2"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", nargs="+", default=ROWS, metavar="CELL:RANKS")
    parser.add_argument("--epochs", default="20")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    epoch_s = {}
    for row in options.rows:
        cell, ranks = row.split(":")
        arguments = "--cell", cell, "--ranks", ranks, "--epochs", options.epochs
        runs = compare_workload("rnn_ddp.py", *arguments, rounds=options.rounds)
        epoch_s[row] = statistics.median(run.epoch_s for run in runs["ours"])
    if {"gru:1", "gru:2"} <= set(epoch_s):
        share = epoch_s["gru:1"] / epoch_s["gru:2"]
        print(f"GRU, throughput a rank at 2 ranks against 1: {share:.0%}")


if __name__ == "__main__":
    main()
