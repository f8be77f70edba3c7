"""The changes worth trying, given what `why` found and how the best setup so far behaves."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from torchpace.analysis.job import Job
from torchpace.analysis.units import counted
from torchpace.recording import notes
from torchpace.recording.schema import Frame, Loader
from torchpace.rules.engine.finding import Finding
from torchpace.tune.results import Attempt
from torchpace.tune.throughput import Throughput

# Those of class changes-training, as `--allow` names them.
NEED_ALLOWING = (
    "batch-size",
    "batched-loader",
    "channels-last",
    "compile",
    "flush-denormals",
    "precision",
    "workers",
)
_DATA_BOUND = 0.04
_FEWEST_EPOCH_STEPS = 8
_LONGEST_CACHED_EPOCH_S = 20.0  # a trial of the cache has to see the first epoch out
_FOLDERS = "torchvision.datasets.folder"
_OTHER_DRAWS = "random transforms draw other numbers"
_DEBUG_MODES = {
    "anomaly": notes.ANOMALY_ON,
    "tracemalloc": notes.TRACEMALLOC_ON,
    "profiler": notes.PROFILER_ON,
}


@dataclass(frozen=True)
class Change:
    name: str  # its key in a plan
    setting: Any
    title: str
    edit: str
    promise: float  # a rough share of the time that it might save; it only sets the order
    note: str = ""
    acts_later: str = ""  # how it changes the loss beyond what a trial sees

    @property
    def group(self) -> str:
        """A plan holds one change of each."""
        return "workers" if self.name == "batched-loader" else self.name

    def attempt(self) -> Attempt:
        changes_training = self.name in NEED_ALLOWING
        return Attempt(self.name, self.title, self.setting, changes_training, self.edit, self.note)


@dataclass(frozen=True)
class Survey:
    job: Job
    findings: list[Finding]
    cores: int
    free_bytes: int

    def share(self, *rules: str) -> float:
        return max((each.share or 0.5 for each in self.findings if each.rule in rules), default=0)

    def at(self, site: Frame | None, edit: str) -> str:
        return f"{self.job.shown(site.file)}:{site.line}  {edit}" if site else edit

    def at_note(self, kind: str, edit: str) -> str:
        note = self.job.note(kind)
        return self.at(note.site if note else None, edit)

    def at_loader(self, edit: str) -> str:
        numbers = self.job.trainers[0].training_loaders if self.job.trainers else set()
        fed = (loader.site for loader in self.job.records(Loader) if loader.number in numbers)
        return self.at(next(fed, None), edit)

    def at_model(self, edit: str) -> str:
        return self.at(next((model.site for model in self.job.models), None), edit)


def suggest(survey: Survey, throughput: Throughput, plan: Mapping[str, Any]) -> list[Change]:
    """Most promising first."""
    changes = [
        *_process(survey, throughput),
        *_loading(survey, throughput, plan),
        *_model(survey, throughput),
    ]
    if throughput.metadata.batch_size and (
        larger := larger_batch(survey, throughput, throughput.metadata.batch_size)
    ):
        changes.append(larger)
    return sorted(changes, key=lambda change: -change.promise)


def _process(survey: Survey, throughput: Throughput) -> Iterator[Change]:
    job, threads = survey.job, throughput.metadata.threads
    share = max(survey.cores // throughput.processes, 1)
    counts = {share, max(share // 2, 1), max(share // 4, 1)} | (
        {1} if throughput.step_s < 0.02 else set()
    )
    if throughput.metadata.device == "cpu" or threads > share:
        for count in sorted(counts - {threads}, reverse=True):
            edit = survey.at_note(notes.SET_THREADS, f"torch.set_num_threads({count})")
            promise = 1.0 if threads > share else 0.3 if count > threads else 0.08
            yield Change("threads", {"count": count}, counted(count, "thread"), edit, promise)
    if throughput.processes > 1:
        edit = "torchpace run --off placement"
        yield Change("off", ["placement"], "Processes free to change cores", edit, 0.02)
    modes = [mode for mode, kind in _DEBUG_MODES.items() if job.note(kind)]
    if modes:
        edits = [survey.at_note(_DEBUG_MODES[mode], "remove this line") for mode in modes]
        title, promise = (
            f"Debug modes off ({', '.join(modes)})",
            0.5 + survey.share("debug-mode") / 2,
        )
        note = "What it would have reported is left empty."
        yield Change("debug-modes", {"off": modes}, title, "\n".join(edits), promise, note)
    if promise := survey.share("denormals"):
        edit = "torch.set_flush_denormal(True), at the top"
        yield Change("flush-denormals", {}, "Denormals flushed to zero", edit, promise)


def _loading(survey: Survey, throughput: Throughput, plan: Mapping[str, Any]) -> Iterator[Change]:
    metadata, waiting = throughput.metadata, throughput.data_share
    if not metadata.dataset or metadata.is_stream:
        return
    share, dataset = max(survey.cores // throughput.processes, 1), {"dataset": metadata.dataset}
    is_crowded = metadata.workers >= share
    if waiting < _DATA_BOUND and not is_crowded:
        if metadata.device == "cuda" and metadata.workers and not metadata.pins:
            # The wait for a copy from pageable memory is not a wait for the loader.
            counts = {metadata.workers, max(share // 2, metadata.workers)}
            yield from (_workers(survey, throughput, count, 0.35) for count in sorted(counts))
        return
    promise = max(waiting, 0.1)
    is_ours = any(loader.is_ours for loader in survey.job.records(Loader))
    if not is_ours and "sample-cache" not in plan:
        edit = survey.at_loader("torchpace.DataLoader(...), without num_workers")
        title = "torchpace.DataLoader"
        yield Change("batched-loader", dataset, title, edit, promise, acts_later=_OTHER_DRAWS)
    counts = {0} if metadata.workers else set()
    if waiting >= _DATA_BOUND:
        counts |= {max(share - 1, 1), min(share, 8), max(share // 2, 1)}
    yield from (_workers(survey, throughput, count, promise) for count in sorted(counts))
    epoch_s = throughput.step_s * (metadata.epoch_steps or math.inf)
    # Of an ImageFolder, the decoding can be kept whatever follows it.
    may_be_kept = not metadata.has_random_samples or survey.job.loop.within(_FOLDERS)
    is_in_reach = epoch_s <= _LONGEST_CACHED_EPOCH_S and "batched-loader" not in plan
    if waiting >= 0.2 and may_be_kept and is_in_reach:
        setting = {
            "megabytes": max(survey.free_bytes // (4 * throughput.processes) >> 20, 1)
        } | dataset
        edit = survey.at_loader("keep each sample in a list the first time that it is made")
        yield Change("sample-cache", setting, "Samples kept in memory", edit, 1.1 * promise)


def _workers(survey: Survey, throughput: Throughput, count: int, promise: float) -> Change:
    setting: dict[str, Any] = {"count": count}
    title, arguments, later = "No loader workers", f"num_workers={count}", _OTHER_DRAWS
    if count:
        title, later = counted(count, "persistent worker"), "later epochs draw other random numbers"
        setting |= {"persistent": True, "prefetch": 4}
        arguments += ", persistent_workers=True, prefetch_factor=4"
        if throughput.metadata.device == "cuda":
            setting["pin_memory"] = True
            arguments += ", pin_memory=True"
    edit = survey.at_loader(f"DataLoader(..., {arguments})")
    setting["dataset"] = throughput.metadata.dataset
    return Change("workers", setting, title, edit, promise, acts_later=later)


def _model(survey: Survey, throughput: Throughput) -> Iterator[Change]:
    metadata, phases = throughput.metadata, survey.job.steps.phases
    of_model = phases["forward"] + phases["backward"] + phases["other"]
    computing = (1 - throughput.data_share) * of_model / (1 - phases["data"] or 1)
    if computing < 0.15 or not survey.job.models:
        return
    on_gpu = metadata.device == "cuda"
    if metadata.has_convolutions:
        edit = survey.at_model("give the model x.to(memory_format=torch.channels_last)")
        yield Change("channels-last", {}, "Channels-last", edit, 0.15 * computing)
        if on_gpu and not metadata.autotunes:
            edit = "torch.backends.cudnn.benchmark = True, at the top"
            yield Change("cudnn-autotune", {}, "cuDNN autotuning", edit, 0.15 * computing)
    if not metadata.is_mixed_precision:
        gpu = survey.job.gpu
        names = ["bf16"] if metadata.has_fast_bf16 else ["fp16"] if metadata.device != "cpu" else []
        for name in names + (["tf32"] if gpu and gpu.major >= 8 and not gpu.tf32 else []):
            dtype = "torch.bfloat16" if name == "bf16" else "torch.float16"
            edit = survey.at_model(f'under torch.autocast("{metadata.device}", {dtype})')
            edit += ", with a torch.amp.GradScaler" * (name == "fp16")
            if name == "tf32":
                edit = 'torch.set_float32_matmul_precision("high"), at the top'
            yield Change("precision", {"dtype": name}, name, edit, 0.3 * computing)
    if not survey.job.note(notes.COMPILE):
        edit = survey.at_model("call model.compile() before this")
        # Last, however much it promises: compiling can take the rest of the budget.
        yield Change("compile", {}, "torch.compile", edit, 0.01 * computing)


def larger_batch(
    survey: Survey, throughput: Throughput, size: int, below: float = math.inf
) -> Change | None:
    """The next to try after `size`: in long strides while there is much to gain."""
    factors = (4, 2) if size < 16 or throughput.metadata.device != "cpu" else (2,)
    changes = (
        _batch_size(survey, throughput, size * each) for each in factors if size * each < below
    )
    return next(filter(None, changes), None)


def _batch_size(survey: Survey, throughput: Throughput, size: int) -> Change | None:
    """From the script's own size, which `pace` has. None if an epoch would have too few steps."""
    metadata = throughput.metadata
    old = metadata.batch_size or 1
    steps = metadata.epoch_steps and -(-metadata.epoch_steps * old // size)
    if steps and steps < _FEWEST_EPOCH_STEPS:
        return None
    if steps:
        note = f"An epoch has about {steps:,} steps in place of {metadata.epoch_steps:,}."
    else:
        note = f"An epoch has 1/{size // old} of its steps."
    if rate := metadata.learning_rate:
        is_linear = metadata.optimizer == "SGD"
        usual = rate * (size / old) ** (1 if is_linear else 0.5)
        note += (
            f" The learning rate stays {rate:.3g}; to learn as much, {metadata.optimizer} "
            f"usually needs up to {usual:.3g} ({'linear' if is_linear else 'square-root'} scaling)."
        )
    note += " Code that counts steps, or uses the old size itself, is not changed."
    title = f"Batch size {size}" + " for each rank" * (throughput.processes > 1)
    edit = survey.at_loader(f"DataLoader(..., batch_size={size})")
    promise = max(survey.share("small-batch"), 0.5 if old <= 8 else 0.2) * (
        1 - throughput.data_share
    )
    return Change("batch-size", {"from": old, "to": size}, title, edit, promise, note)
