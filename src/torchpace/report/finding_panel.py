"""Findings as the page shows them."""

from torchpace.report.panels import Advice, Findings
from torchpace.rules.engine.finding import Finding


def finding_panel(findings: list[Finding]) -> Findings:
    return Findings(
        [
            Advice(
                each.rule,
                each.summary,
                each.advice,
                f"up to {each.gain_bound:.2g}x" if each.gain_bound else "",
                each.evidence,
                each.file,
                each.line,
                each.source,
            )
            for each in findings
        ]
    )
