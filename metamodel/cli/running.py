"""``metamodel run``."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from pathlib import Path

from metamodel.cli.target import Target
from metamodel.cli.terminal import Stages, counted, plain_warnings, say
from metamodel.files.record import Provenance
from metamodel.files.results import results_folder, save_results
from metamodel.inference import DiagnosticWarning, Posterior

MAX_FINDINGS = 5


def run_target(target: Target, seed: int, out: Path) -> bool:
    """Infer, save and summarise. Returns whether the diagnostics passed."""
    with plain_warnings(), Stages() as announce:
        warnings.simplefilter("ignore", DiagnosticWarning)  # the summary says it

        provenance = Provenance.of(target.metamodel, target.file, **target.settings)
        results_folder(target.metamodel, out, provenance)
        with target.document.located():
            announce("Inferring")
            posterior = target.metamodel.infer()
            announce("Testing for conflicts")
            posterior.conflicts()
            announce("Running the study's analyses")
            sections = target.study.sections(posterior) if target.study else []
        save_results(posterior, out, seed=seed, sections=sections, provenance=provenance, announce=announce)

    for line in _summary(posterior):
        say(line)
    say(f"Results are in {out}. Start with {out / 'report.html'}")
    failed = [check for check in posterior.diagnostics if not check.passed]
    for check in failed:
        verdict = f"{check.name} is {check.value:.2g}, above {check.limit:g}"
        say(f"Diagnostic failed: {verdict}. Do not trust these results. {check.meaning}", error=True)
    return not failed


def _summary(posterior: Posterior) -> Iterator[str]:
    graph, conflicts = posterior.graph, posterior.conflicts()
    size = f"{counted(len(posterior.metamodel.models), 'model')}, {counted(len(graph.shown), 'variable')}"
    evidence = f", log evidence {posterior.log_evidence:.8g}" if posterior.metamodel.evidence else ""
    yield f"{posterior.metamodel.name}: {size}, {posterior.engine} engine{evidence}"

    found = [
        f"{row.source} (p {'< 1e-10' if row.p < 1e-10 else f'= {row.p:.2g}'})"
        for row in conflicts.query("verdict == 'conflict'").itertuples()
    ]
    tested = int((conflicts["verdict"] != "untestable").sum())
    yield from _findings("Conflict", found, "conflicts.csv")
    if not found:
        yield f"No conflict in {counted(tested, 'test')}" if tested else "Nothing can be tested for conflict"
    outside = [
        f"{row.variable} is {'below' if row.side == 'lower' else 'above'} {f'{row.bound:g} {row.unit}'.strip()} "
        f"with probability {row.probability:.2g}"
        + (f" at time {row.worst_time:g}" if graph[row.variable].clock else "")
        for row in posterior.out_of_range().itertuples()
    ]
    yield from _findings("Outside its physical range", outside, "out_of_range.csv")


def _findings(heading: str, findings: list[str], table: str) -> Iterator[str]:
    yield from (f"{heading}: {finding}" for finding in findings[:MAX_FINDINGS])
    if len(findings) > MAX_FINDINGS:
        yield f"  and {len(findings) - MAX_FINDINGS} more, in {table}"
