"""The model computes on padding: in its batches, or around tiny feature maps.

## What it measures
The share of filler at the end (or start) of the rows of a few batches, times the share of the time
in the forward and backward passes. Reported from 30% padding, and not for packed sequences.

Also the time of CPU convolutions with half or more of their taps on padding, such as 3x3 on a 1x1
map, with their part of backward.

## Fix
Pad each batch only to its longest sequence, and put sequences of like length in a batch.
`torchpace run` skips the convolutions' idle taps.
"""

from collections.abc import Iterator

from torchpace.analysis import profile as stages
from torchpace.analysis.job import Job
from torchpace.analysis.units import counted
from torchpace.recording import tallies
from torchpace.recording.schema import Loader, Model
from torchpace.rules.engine.finding import Finding
from torchpace.rules.engine.wording import finding

_MOST_PADDING = 0.3


def check(job: Job) -> Iterator[Finding]:
    yield from _in_batches(job)
    yield from _in_convolutions(job)


def _in_convolutions(job: Job) -> Iterator[Finding]:
    layers = [m for m in job.records(Model) if m.layer == "convolution" and m.device == "cpu"]
    forward_s = sum(job.tally(tallies.CALLS, model.number).total for model in job.models)
    if not layers or not forward_s:
        return
    wasted_s = sum(
        job.tally(tallies.CALLS, layer.number).total
        * job.tally(tallies.TAPS_ON_PADDING, layer.number).mean
        for layer in layers
    )
    share = job.share(job.loop.phase("forward", "backward").seconds * min(wasted_s / forward_s, 1))
    yield finding(
        f"Convolutions multiply the padding around tiny maps, about {share:.0%} of the time",
        f"{job.run_command}    (skips those taps)\nOr downsample small images less.",
        share,
        layers[0].site,
        evidence=f"{counted(len(layers), 'layer')} with most taps outside the map",
    )


def _in_batches(job: Job) -> Iterator[Finding]:
    padding = job.tally(tallies.PADDING, stage=stages.TRAINING)
    if padding.mean < _MOST_PADDING or job.tally(tallies.PACKED).events:
        return
    arithmetic = job.loop.phase("forward", "backward")
    # Dispatch costs the same at any length.
    fixed_s = 0 if job.gpu else arithmetic.interpreter_s or 0
    share = job.share((arithmetic.seconds - fixed_s) * padding.mean)
    padded = [
        each for each in job.records(Loader) if job.tally(tallies.PADDING, each.number).events
    ]
    yield finding(
        f"{padding.mean:.0%} of each batch is padding, which takes up to {share:.0%} of the time",
        "Pad each batch to its longest sequence, in collate_fn, and batch like lengths together:\n"
        "pad_sequence(sequences, batch_first=True)",
        share,
        padded[0].site if padded else next((model.site for model in job.models), None),
        evidence=f"{counted(padding.events, 'batch')} looked at",
    )
