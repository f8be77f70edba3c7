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
                _gain(each),
                each.evidence,
                each.file,
                each.line,
                each.source,
            )
            for each in findings
        ]
    )


def _gain(finding: Finding) -> str:
    bound = None if finding.is_urgent else finding.gain_bound
    return f"up to {bound:.{0 if bound >= 10 else 1}f}x" if bound else ""
