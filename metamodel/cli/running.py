"""``metamodel run``."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from metamodel.cli.target import Target
from metamodel.cli.terminal import Stages, counted, plain_warnings, say
from metamodel.diagnostics import Diagnostic
from metamodel.files.outcome import REPORT, Results, checked_folder
from metamodel.files.record import Provenance
from metamodel.files.results import results_folder, save_results
from metamodel.inference import DiagnosticWarning

if TYPE_CHECKING:
    from metamodel.graph import Metamodel
    from metamodel.inference import Posterior

MAX_FINDINGS = 5


def run_target(target: Target, seed: int, out: Path) -> bool:
    """Run, save and summarise. Returns whether the diagnostics passed."""
    if target.metamodel is not None:
        return _infer(target, target.metamodel, seed, out)
    study = target.study
    assert study is not None
    make = target.document.located()(study.results)
    return run_results(make, seed, out, target.settings, inputs=study, writes=study.writes)


def run_results(
    make: Callable[[int], Results],
    seed: int,
    out: Path,
    settings: Mapping[str, Any],
    *,
    inputs: Any = None,
    writes: Iterable[str] = (),
) -> bool:
    """Call `make` with the seed, then save and summarise. Returns whether the diagnostics passed.

    The folder is checked first, for the names in `writes` and the paths in `inputs`. Those `inputs` are recorded,
    unless the results state their own.
    """
    with plain_warnings(), Stages() as announce:
        warnings.simplefilter("ignore", DiagnosticWarning)  # the summary says it

        provenance = replace(Provenance.of(inputs), settings=dict(settings))
        checked_folder(out, writes, provenance)
        results = make(seed)
        announce("Writing the results and the report")
        if results.inputs is not None:
            own = Provenance.of(results.inputs)
            provenance = replace(provenance, files=[*provenance.files, *own.files], inputs=own.inputs)
        results.save(out, seed, provenance=provenance)
    return _conclude(filter(None, [results.failure, *results.summary]), results.diagnostics, out)


def _infer(target: Target, metamodel: Metamodel, seed: int, out: Path) -> bool:
    with plain_warnings(), Stages() as announce:
        warnings.simplefilter("ignore", DiagnosticWarning)  # the summary says it

        provenance = Provenance.of(metamodel, target.file, **target.settings)
        results_folder(metamodel, out, provenance)
        with target.document.located():
            announce("Inferring")
            posterior = metamodel.infer(seed=seed)
            announce("Testing for conflicts")
            posterior.conflicts()
            announce("Running the study's analyses")
            sections = target.study.sections(posterior) if target.study else []
        save_results(posterior, out, seed=seed, sections=sections, provenance=provenance, announce=announce)
    return _conclude(_summary(posterior), posterior.diagnostics, out)


def _conclude(summary: Iterable[str], checks: Sequence[Diagnostic], out: Path) -> bool:
    for line in summary:
        say(line)
    say(f"Results are in {out}. Start with {out / REPORT}")
    failed = [check for check in checks if not check.passed]
    for check in failed:
        say(f"Diagnostic failed: {check.excess}. Do not trust these results. {check.meaning}", error=True)
    return not failed


def _summary(posterior: Posterior) -> Iterator[str]:
    graph, conflicts = posterior.graph, posterior.conflicts()
    size = f"{counted(len(posterior.metamodel.models), 'model')}, {counted(len(graph.shown), 'variable')}"
    evidence = f", log evidence {posterior.log_evidence:.8g}" if posterior.metamodel.evidence else ""
    yield f"{posterior.metamodel.name}: {size}, {posterior.engine} engine{evidence}"
    for row in posterior.surrogates().drop_duplicates("model").itertuples() if posterior.metamodel.converted else ():
        yield f"{row.model}: {row.kind} surrogate, {counted(row.spent, 'run')} of the model"

    found = [
        f"{row.source} (p {'< 1e-10' if row.p < 1e-10 else f'= {row.p:.2g}'})"
        for row in conflicts.query("verdict == 'conflict'").itertuples()
    ]
    tested = int((conflicts["verdict"] != "untestable").sum())
    yield from _findings("Conflict", found, "conflicts.csv")
    causes = [f"{own.disagreement} {own.cause}" for own in posterior.diagnose().conflicts]
    yield from _findings("Diagnosis", causes, "diagnosis.csv")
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
