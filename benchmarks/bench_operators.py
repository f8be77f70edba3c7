"""The two workloads whose time goes to convolutions and pooling, under `torchpace run`."""

import argparse

from benchmarks.pairs import compare_workload


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", nargs="+", choices=["es", "es-alone", "resnet"])
    parser.add_argument("--pairs", default="200", help="of es_distill.py")
    parser.add_argument("--images", default="60000", help="of resnet_small_images.py")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    jobs = {
        "es": ("es_distill.py", "--pairs", options.pairs),
        "es-alone": ("es_distill.py", "--pairs", options.pairs, "--processes", "1"),
        "resnet": ("resnet_small_images.py", "--images", options.images),
    }
    for row in options.rows or jobs:
        compare_workload("workloads", *jobs[row], rounds=options.rounds)


if __name__ == "__main__":
    main()
