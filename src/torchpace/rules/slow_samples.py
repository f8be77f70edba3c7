"""The loop waits while samples are read, decoded or augmented.

## What it measures
The share of the loop spent getting batches, and where that time goes in the dataset's code, in
workers too. It is *storage* when fetching is mostly off the CPU, *repeated decoding* when the same
files are decoded on every pass, and otherwise *CPU*. A first pass that only fills a cache is left
out.

## Fix
`torchpace run` for torchvision transforms and in-memory datasets. Otherwise do the work once, in
`__init__` or a cache, or spread it over `torchpace.DataLoader(..., workers="auto")`.
"""

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

from torchpace.analysis import profile as stages
from torchpace.analysis.job import Job
from torchpace.analysis.process import ProcessRun
from torchpace.analysis.profile import Cost, Profile
from torchpace.recording import tallies
from torchpace.recording.schema import Loader, Usage
from torchpace.rules.engine.finding import Finding
from torchpace.rules.engine.wording import callee_name, finding, parts

if TYPE_CHECKING:
    from torchpace.analysis.traces.evidence import TraceEvidence


_DECODERS = ("PIL.ImageFile", "torchvision.io", "torchaudio", "soundfile", "librosa", "imageio")
_DECODING_CALL = re.compile(r"imread|imdecode|dcmread")
_RECEIVING = "torch.multiprocessing.reductions"  # a batch that a worker has already made
# Of any other dataset, we cannot tell whether a sample has a mask or boxes that must move too.
_CLASSIFICATION_DATASETS = (
    *("MNIST", "FashionMNIST", "KMNIST", "EMNIST", "QMNIST", "USPS"),
    *("CIFAR10", "CIFAR100", "SVHN", "STL10", "ImageFolder"),
)
_MANY_TENSORS = 5_000
_CHEAP_SAMPLE_S, _SMALLEST_CHEAP_LOSS_S = 30e-6, 3.0


def check(job: Job) -> Iterator[Finding]:
    waiting = job.loop.phase("data").where(lambda cost: cost.stage != stages.EPOCH_START)
    waiting = waiting.where(lambda cost: not cost.within(_RECEIVING))
    loader = _slowest_loader(job)
    if not waiting or loader is None:
        return
    lasting = _lasting_part(job, loader)
    share = job.share(waiting.seconds * lasting)
    in_sampler = waiting.where(_is_in_users_dataset).seconds > 0.5 * waiting.seconds
    has_workers = bool(loader.workers or (loader.is_ours and job.workers)) and not in_sampler
    work = job.in_workers if has_workers else waiting
    fetchers = job.workers if has_workers else job.trainers
    fetch_s = sum(process.tally(tallies.FETCH).total for process in fetchers)
    if not work or (has_workers and fetch_s < 0.5 * waiting.seconds):
        return  # the wait is not for the dataset's work
    samples = job.tally(tallies.BATCHES).total
    if work.seconds < _CHEAP_SAMPLE_S * samples and waiting.seconds < _SMALLEST_CHEAP_LOSS_S:
        return  # next to a tiny model even a bare loader shows, but it adds up only in a long run
    queued_s = sum(_run_queue_share(p) * p.tally(tallies.FETCH).total for p in fetchers)
    cpu_s = sum(process.tally(tallies.FETCH_CPU).total for process in fetchers)
    what, advice = _cause(job, work, loader, is_off_cpu=cpu_s + queued_s < 0.5 * fetch_s)
    if loader.tensors >= _MANY_TENSORS and not loader.workers and loader.start_method != "fork":
        advice += (
            "\nDo not just raise num_workers: each worker would be sent "
            f"{loader.tensors:,} separate tensors."
        )
    in_dataset = work.where(_is_in_users_dataset)
    yield finding(
        f"{what} takes {share:.0%} of the time",
        advice,
        share,
        in_dataset.top_line if in_dataset.seconds > 0.3 * work.seconds else loader.site,
        evidence=parts(work.by(callee_name), work.seconds / (share or 1)),
        explains=["gpu-idle", "kernel-time"],
        covers=waiting,
    )


def _cause(job: Job, work: Profile, loader: Loader, is_off_cpu: bool) -> tuple[str, str]:
    def part(wanted: Profile) -> float:
        return wanted.seconds / work.seconds

    if is_off_cpu:
        return (
            "Waiting for storage in the dataset",
            "The dataset waits more than it computes. Copy the data to a local disk or load it "
            f"once into memory, or overlap waits with num_workers={max(4, 2 * loader.workers)}.",
        )
    if part(work.where(_is_decoding)) > 0.3 and job.tally(tallies.PASSES, loader.number).events > 1:
        return (
            "Decoding the same files again on every epoch",
            "Decode and shrink each file once, and keep the result:\n"
            "load = functools.cache(lambda path: resize(default_loader(path)))",
        )
    if part(work.within("torchvision.transforms")) > 0.4:
        advice = f"{job.run_command}    (same random draws, same images)"
        if loader.dataset in _CLASSIFICATION_DATASETS and not loader.is_ours:
            advice += (
                "\nOr use torchpace.DataLoader, which transforms whole batches of this dataset."
            )
        return "Augmenting one image at a time", advice
    if part(work.within("pandas")) > 0.4:
        return (
            "Looking up DataFrame rows one at a time",
            "Convert once in __init__, and index the array in __getitem__:\n"
            "self.x = self.df[columns].to_numpy(dtype=np.float32)",
        )
    if part(work.where(_is_in_users_dataset)) < 0.3:
        return "Fetching and collating samples one at a time", job.run_command
    advice = "Do what is the same on every epoch once, in __init__."
    if not (loader.is_ours and loader.workers):
        advice += '\nSpread the rest over free cores: torchpace.DataLoader(..., workers="auto")'
    return "Preparing samples on the CPU", advice


def _is_in_users_dataset(cost: Cost) -> bool:
    """The user's line was called by the loader, and is not the loop that called the loader."""
    return cost.line is not None and not any(
        frame.file.endswith("_utils.fetch") or frame.file.endswith(".dataloader")
        for frame in cost.callees
    )


def _is_decoding(cost: Cost) -> bool:
    return cost.within(_DECODERS) or bool(cost.line and _DECODING_CALL.search(cost.line.source))


def _slowest_loader(job: Job) -> Loader | None:
    def waited_s(loader: Loader) -> float:
        waits = (tallies.FIRST_PASS_WAIT, tallies.LATER_PASS_WAIT)
        return sum(job.tally(name, loader.number).total for name in waits)

    return max(job.records(Loader), key=waited_s, default=None)


def _lasting_part(job: Job, loader: Loader) -> float:
    first = job.tally(tallies.FIRST_PASS_WAIT, loader.number)
    later = job.tally(tallies.LATER_PASS_WAIT, loader.number)
    if later.events and first.mean > 3 * later.mean:
        return later.total / (first.total + later.total)
    return 1.0


def _run_queue_share(process: ProcessRun) -> float:
    """Time spent waiting for a core is off the CPU too, and is not storage."""
    last = process.log.all(Usage)[-1:]
    if not last or last[0].run_queue_s is None:
        return 0.0
    return last[0].run_queue_s / (last[0].run_queue_s + last[0].user_s + last[0].kernel_s or 1)


def check_traces(traces: "TraceEvidence") -> Iterator[Finding]:
    more = "Raise num_workers" if traces.has_loader_workers else "Set num_workers on the DataLoader"
    yield finding(
        f"Waiting for the DataLoader takes {traces.data_share:.0%} of each step",
        f'{more}, or use torchpace.DataLoader(..., workers="auto"), which picks the count. '
        "`torchpace why` on the script names the costly lines.",
        traces.data_share,
        explains=["gpu-idle"],
    )
