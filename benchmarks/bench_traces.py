"""`view --json` against torch-tb-profiler and Holistic Trace Analysis, as whole processes.

Cases: cpu, gpu, old, hta, scale, timeline. The large traces are made once, under data/traces.
"""

import argparse
import functools
import gzip
import re
import shutil
import statistics
import subprocess
import sys
import time
from pathlib import Path

import psutil

from benchmarks.pairs import PEERS_PYTHON, ROOT, TORCHPACE, interleaved, median_ratio
from benchmarks.results import record

PUBLIC = ROOT.parent / "shared" / "traces"
LARGEST = PUBLIC / "HolisticTraceAnalysis" / "v100_nccl_memory" / "rank1.pt.trace.json.gz"
OLD = PUBLIC / "kineto" / "resnet50_workers0" / "worker0.1623143089861.pt.trace.json.gz"
MADE = ROOT / "data" / "traces"
OUTPUT = MADE / "output.html"

# Only what TensorBoard does before it builds any view.
PLUGIN = """
import sys, tempfile
from torch_tb_profiler.profiler.data import RunProfileData
RunProfileData.parse("worker", None, sys.argv[1], tempfile.gettempdir())
"""
HTA = """
import os, sys
from hta.trace_analysis import TraceAnalysis
analysis = TraceAnalysis(trace_dir=os.path.dirname(sys.argv[1]), include_last_profiler_step=True)
analysis.get_temporal_breakdown(visualize=False)
analysis.get_comm_comp_overlap(visualize=False)
"""
ZOOM_IN = """() => {
    const [card] = state.cards;
    return [card.spans.count, Array.from({ length: 40 }, () => {
        const started = performance.now();
        card.zoom(0.8);
        card.canvas.draw();
        card.canvas.context.getImageData(0, 0, 1, 1);
        return performance.now() - started;
    })];
}"""
SHIFTED = re.compile(r'("ts": |"[Ee]xternal id": |"correlation": |"id": |ProfilerStep#)(\d+)')


def cpu_trace() -> Path:
    """ResNet-18 training with shapes, stacks and memory, as this torch writes it."""
    path = MADE / "resnet18_cpu.pt.trace.json"
    if not path.exists():
        import torch
        import torchvision

        model = torchvision.models.resnet18()
        optimizer = torch.optim.SGD(model.parameters(), lr=0.001, momentum=0.9)
        with torch.profiler.profile(
            schedule=torch.profiler.schedule(wait=0, warmup=1, active=90, repeat=1),
            on_trace_ready=lambda profiler: profiler.export_chrome_trace(str(path)),
            record_shapes=True,
            profile_memory=True,
            with_stack=True,
        ) as profiler:
            for _ in range(91):
                optimizer.zero_grad()
                model(torch.randn(2, 3, 32, 32)).square().mean().backward()
                optimizer.step()
                profiler.step()
    return path


def repeated(source: Path, copies: int) -> Path:
    """A real trace made longer: its events again and again, with later times, ids and steps."""
    path = MADE / f"{source.parent.name}_x{copies}.pt.trace.json"
    if not path.exists():
        text = gzip.decompress(source.read_bytes()).decode()
        head, events, tail = re.fullmatch(r'(.*?"traceEvents": \[)(.*)(\].*)', text, re.S).groups()
        parts = SHIFTED.split(events)
        numbers = list(map(int, parts[2::3]))
        shifts = [10 if key.endswith("#") else 3_000_000 for key in parts[1::3]]
        with path.open("w", encoding="utf-8") as file:
            for copy in range(copies):
                parts[2::3] = [str(n and n + copy * shift) for n, shift in zip(numbers, shifts)]
                file.write(("," if copy else head) + "".join(parts))
            file.write(tail)
    return path


def run(command: list[str], watch_memory: bool = False) -> float:
    """Seconds; or the peak megabytes of the process and its children, sharing counted once."""
    started = time.perf_counter()
    process = psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    peak = 0
    while watch_memory and process.poll() is None:
        try:
            family = [process, *process.children(recursive=True)]
            peak = max(peak, sum(each.memory_full_info().pss for each in family))
        except psutil.NoSuchProcess:
            continue
        time.sleep(0.005)
    if process.wait():
        sys.exit(f"failed: {command}")
    return peak / 1e6 if watch_memory else time.perf_counter() - started


def ours(trace: Path, option: str = "--json") -> list[str]:
    return [*TORCHPACE, "view", str(trace), option, str(OUTPUT), "--no-open"]


def versus(peer: str, script: str, row: str, trace: Path, rounds: int) -> None:
    commands = {peer: [*PEERS_PYTHON, "-c", script, str(trace)], "ours": ours(trace)}
    megabytes = [run(command, watch_memory=True) for command in commands.values()]
    timed = {name: functools.partial(run, command) for name, command in commands.items()}
    theirs, own = interleaved(timed, rounds).values()
    cells = {
        "Peer": peer,
        "The peer's cost": f"{statistics.median(theirs):.1f} s, {megabytes[0]:,.0f} MB",
        "Ours": f"{statistics.median(own):.2f} s, {megabytes[1]:,.0f} MB",
        "Ratio": f"{median_ratio(theirs, own):.1f}x",
    }
    record("traces", row, cells)


def scale() -> None:
    for copies in (4, 38):
        trace = repeated(LARGEST, copies)
        cells = {}
        for option in ("--json", "--html"):
            megabytes = run(ours(trace, option), watch_memory=True)
            cells[f"`{option}`"] = f"{run(ours(trace, option)):.1f} s, {megabytes:.0f} MB"
        record("large-traces", f"{trace.stat().st_size / 1e6:,.0f} MB", cells)


def timeline() -> None:
    """Frames while zooming in from the whole trace, drawn and read back, without a GPU."""
    from playwright.sync_api import sync_playwright

    run(ours(repeated(LARGEST, 9), "--html"))
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        started = time.perf_counter()
        page.goto(f"{OUTPUT.as_uri()}#view=Timeline")
        page.wait_for_selector("#panels[aria-busy=false]")
        opened_s = time.perf_counter() - started
        count, frames_ms = page.evaluate(ZOOM_IN)
    cells = {
        "Opens in": f"{opened_s:.1f} s",
        "A frame": f"{statistics.median(frames_ms):.0f} ms",
        "The worst frame": f"{max(frames_ms):.0f} ms",
    }
    record("timeline", f"{count / 1e6:.1f} million", cells)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=[])
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    MADE.mkdir(parents=True, exist_ok=True)
    plugin = functools.partial(versus, "torch-tb-profiler", PLUGIN, rounds=options.rounds)
    cases = {
        "cpu": lambda: plugin("ResNet-18 on the CPU, with stacks; 169 MB", cpu_trace()),
        "gpu": lambda: plugin("V100 with NCCL, twice over; 108 MB", repeated(LARGEST, 2)),
        "old": lambda: plugin("V100, PyTorch 1.9, three times over; 106 MB", repeated(OLD, 3)),
        "hta": lambda: versus(
            "Holistic Trace Analysis",
            HTA,
            "V100 with NCCL, gzipped; 54 MB unpacked",
            LARGEST,
            options.rounds,
        ),
        "scale": scale,
        "timeline": timeline,
    }
    for case in options.cases or cases:
        if case != "cpu" and not PUBLIC.exists():
            print(f"{case}: skipped, as {PUBLIC} is absent")
        else:
            cases[case]()


if __name__ == "__main__":
    main()
