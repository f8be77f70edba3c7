"""What a report is about: a recording, runs of traces, or both."""

from dataclasses import dataclass

from torchpace.analysis.comparison import Profile, profile_of_traces
from torchpace.analysis.traces.distributed import Distributed, measure_distributed
from torchpace.analysis.traces.evidence import gather_evidence
from torchpace.analysis.traces.summary import Measured, TraceSummary
from torchpace.report.gathering import Gathered, Problem
from torchpace.rules.engine.finding import Finding


@dataclass(frozen=True)
class Run:
    """The traces of one folder."""

    name: str
    traces: list[Measured]
    distributed: Distributed | None
    findings: list[Finding]

    @property
    def summaries(self) -> list[TraceSummary]:
        return [measured.summary for measured in self.traces]


@dataclass(frozen=True)
class Contents:
    title: str
    runs: list[Run]
    problems: list[Problem]

    def profile(self, name: str) -> Profile:
        return profile_of_traces(name, self.runs[0].traces)


def judge_runs(gathered: Gathered) -> list[Run]:
    by_run: dict[str, list[Measured]] = {}
    for measured in gathered.traces:
        by_run.setdefault(measured.summary.run, []).append(measured)
    runs = []
    for name, traces in by_run.items():
        distributed = measure_distributed(traces)
        evidence = gather_evidence([measured.summary for measured in traces], distributed)
        runs.append(Run(name, traces, distributed, diagnose_traces(evidence)))
    return runs


def diagnose_traces(evidence):
    return []
