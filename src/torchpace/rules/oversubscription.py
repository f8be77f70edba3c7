"""More threads want to run than there are cores for them.

## What it measures
How long the training threads wait in the run queue (Linux), or else how far the threads asked for
exceed the cores while those are all busy. It then names the cause: the thread count, processes
that each start a full team, thread pools in loader workers, a container's quota, more ranks than
cores, or other programs.

## Fix
`torchpace run` shares the cores between the processes, unless the script sets its own threads.
"""

from collections.abc import Iterator

from torchpace.analysis.job import Job
from torchpace.analysis.process import ProcessRun
from torchpace.analysis.units import counted
from torchpace.recording import notes
from torchpace.recording.schema import Loader, Usage
from torchpace.rules.engine.finding import Finding
from torchpace.rules.engine.wording import finding

_SMALLEST_WAIT, _SMALLEST_NEIGHBOUR_WAIT = 0.1, 0.2


def check(job: Job) -> Iterator[Finding]:
    first = job.trainers[0].log.process
    local = [p for p in job.trainers if p.log.process.host == first.host and _overlaps(p, job)]
    root = next(p for p in job.processes if p.log.process.host == first.host).log.process
    cores, threads = max(first.cores, root.cores), [_threads(process) for process in local]
    loop_s = sum(process.used("time_s") or 0 for process in local) / len(local)
    if not loop_s:
        return
    cpu_s = sum((p.used("user_s") or 0) + (p.used("kernel_s") or 0) for p in local)
    worker_usages = [usage for worker in job.workers for usage in worker.log.all(Usage)[-1:]]
    worker_cpu_s = sum(usage.user_s + usage.kernel_s for usage in worker_usages)
    is_saturated = cpu_s + worker_cpu_s > 0.75 * cores * loop_s
    excess = 1 - cores / sum(threads)
    waited_s = job.used("run_queue_s")
    waiting = None if waited_s is None else waited_s / (job.used("time_s") or 1)
    # A team waits for its slowest member, so the training thread's own wait understates the loss.
    team_waiting = (job.used("all_run_queue_s") or 0) / (loop_s * sum(threads))
    measured = max(waiting or 0, team_waiting)
    share = max(measured, excess) if waiting is None and is_saturated else measured
    if excess > 0 and share >= _SMALLEST_WAIT:
        share = max(share, excess)
    pools = [
        u for u in worker_usages if sum(t.user_s > 0.1 * u.user_s > 0.01 for t in u.threads) > 1
    ]
    if cpu_s + worker_cpu_s < 0.5 * cores * loop_s:
        pools = []  # a worker's queue has threads too, and these leave the cores free
    if pools:
        share = max(share, job.share(job.loop.phase("data").seconds) * _queued_part(pools))
    if share < _SMALLEST_WAIT:
        return
    evidence = "" if waiting is None else f"threads queue for a core {measured:.0%} of the time"
    chosen, started = job.note(notes.SET_THREADS), job.note(notes.STARTED_PROCESS)
    on_cores = f"on {counted(cores, 'core')}"
    if first.cores < first.cpus:
        on_cores = f"under a container quota of {counted(cores, 'core')}"
    at = started.site if started else None
    fair = max(cores // len(local), 1)
    if len(local) > cores and max(threads) == 1:
        summary = f"{len(local)} processes take turns {on_cores}"
        advice = f"Run at most {cores}: more make each one slower and the total no faster."
    elif excess > 0 and chosen:
        summary = f"{counted(sum(threads), 'thread')} compete {on_cores}"
        advice, at = f"torch.set_num_threads({fair})", chosen.site
    elif excess > 0:
        each = f"Each of {len(local)} processes starts" if local[1:] else "torch starts"
        summary = f"{each} {counted(max(threads), 'thread')} {on_cores}"
        advice = f"{job.run_command}\nOr, in each process: torch.set_num_threads({fair})"
    elif pools:
        summary = f"Each loader worker runs a thread pool of its own {on_cores}"
        advice = "worker_init_fn=lambda _: threadpoolctl.threadpool_limits(1)"
        at = job.in_workers.top_line
    elif worker_cpu_s > 0.2 * loop_s and is_saturated:
        if max(threads) == 1:
            return  # the cores are all at work on the data, which slow-samples reports
        summary = f"The model's {max(threads)} threads and the loader's workers compete {on_cores}"
        advice = f"torch.set_num_threads({max(fair - round(worker_cpu_s / loop_s + 0.4), 1)})"
        at = next((loader.site for loader in job.records(Loader) if loader.workers), None)
    elif (
        share >= _SMALLEST_NEIGHBOUR_WAIT
        and not is_saturated
        and not _is_own_doing(job, worker_cpu_s)
    ):
        summary = f"Other programs keep the cores busy: this job waits {share:.0%} of the time"
        advice = "Stop them, or give this job cores of its own with taskset."
        yield finding(summary, advice, share, evidence=evidence)
        return
    else:
        return
    # Too many threads slow all ranks alike. Only ranks that share a core fall behind the others.
    uneven = ["straggler"] if len(local) > cores else []
    yield finding(
        summary,
        advice,
        share,
        at or job.loop.phase("forward").top_line,
        evidence=evidence,
        explains=["kernel-time", "communication", "small-batch", *uneven],
    )


def _threads(process: ProcessRun) -> int:
    chosen = [usage.torch_threads for usage in process.usages if usage.torch_threads]
    return chosen[-1] if chosen else 1


def _overlaps(process: ProcessRun, job: Job) -> bool:
    first = job.trainers[0]
    middle = first.log.process.started_at + (first.loop_start_s + first.end_s) / 2
    return 0 <= middle - process.log.process.started_at <= process.end_s


def _queued_part(usages: list[Usage]) -> float:
    queued_s = sum(usage.all_run_queue_s or 0 for usage in usages)
    return queued_s / (queued_s + sum(usage.user_s + usage.kernel_s for usage in usages))


def _is_own_doing(job: Job, worker_cpu_s: float) -> bool:
    """Whether the job's other processes use enough CPU to account for the wait."""
    others = [p for p in job.processes if p not in job.trainers and not p.is_loader_worker]
    own_s = worker_cpu_s + sum(process.used("user_s") or 0 for process in others)
    return own_s > 0.5 * (job.used("run_queue_s") or 0)
