"""Writes a run as Markdown tables, beside its JSON and its chart."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from benchmarks.harness.tables import ABSENT, duration, judged, paragraphs, ratio, section, verdict
from benchmarks.libraries import SUBJECT
from benchmarks.matrices import BANDED, PRUNED_OR_BLOCKED
from benchmarks.suite import chart
from benchmarks.suite.operations import (
    BANDWIDTH_TARGET,
    OPERATIONS,
    OPERATIONS_ON,
    OPTIMIZED_MM_TARGET,
    Target,
)
from benchmarks.suite.results import Case, Run, Timing, grouped, products_to_pay_off, summarise


def time_of(timing: Timing | None) -> str:
    return duration(timing.seconds) if timing else ABSENT


def target_rows(
    title: str, target: Target, cases: list[Case], processor: str
) -> Iterator[list[str]]:
    for (dtype,), part in grouped(cases, "dtype").items():
        if summary := summarise(part):
            is_complete = summary.compared == len(part)  # a case without a time misses a target
            worst = summary.worst
            yield [
                title,
                dtype,
                ratio(summary.geometric_mean),
                verdict(target.mean_on(processor), summary.geometric_mean if is_complete else 0),
                f"{ratio(worst.speedup)} ({worst.label}; {worst.fastest_peer.library})",
                verdict(target.worst, worst.speedup if is_complete else 0),
                f"{summary.compared} of {len(part)}",
                ", ".join(f"{peer} {wins}" for peer, wins in summary.wins.most_common()),
            ]


def plain_and_optimized(cases: list[Case], method: str) -> Iterator[tuple[Case, Case]]:
    """The pairs of cases that differ only in `optimize()`, if msparse has a time for the first."""
    for group in grouped(cases, "label", "dtype").values():
        by_method = {OPERATIONS[case.operation].method: case for case in group}
        plain, optimized = by_method.get(method), by_method.get(f"{method}_optimized")
        if plain and plain.subject and optimized:
            yield plain, optimized


def against_plain_mm(cases: list[Case]) -> Iterator[Case]:
    """The cases of mm that `optimize()` should speed up, with plain mm as their only peer."""
    for plain, optimized in plain_and_optimized(cases, "mm"):
        if plain.matrix.startswith(PRUNED_OR_BLOCKED):
            own = [timing for timing in optimized.timings if timing.library == SUBJECT]
            yield replace(optimized, timings=[*own, replace(plain.subject, library="plain mm")])


def summary_rows(run: Run) -> Iterator[list[str]]:
    for key, operation in OPERATIONS_ON[run.device].items():
        own = [case for case in run.cases if case.operation == key]
        yield from target_rows(operation.title, operation.target, own, run.processor)
        if operation.takes_width:
            name = operation.title.partition(",")[0]
            spans = {(case.columns, case.columns): Target() for case in own}
            for (least, most), target in sorted((spans | operation.width_targets).items()):
                widths = least if least == most else f"{least} to {most}"
                part = [case for case in own if least <= case.columns <= most]
                yield from target_rows(f"{name}, {widths} columns", target, part, run.processor)
    title = "mm after optimize(), pruned layers and blocked meshes, against plain mm"
    suited = list(against_plain_mm(run.cases))
    yield from target_rows(title, OPTIMIZED_MM_TARGET, suited, run.processor)


def machine_section(run: Run) -> str:
    return "\n".join(f"- {name}: {value}" for name, value in run.machine.items())


def summary_section(rows: Iterable[list[str]]) -> str:
    header = ["Operation", "dtype", "Geometric mean", "Target", "Worst", "Its target", "Cases"]
    text = (
        "Speed of msparse over the fastest peer in each case, with this processor's targets. "
        "The last column counts the cases in which each peer was the fastest."
    )
    return section("Summary", text, [*header, "Strongest peers"], rows)


def failure_section(run: Run) -> str:
    rows = (
        [case.operation, case.label, case.dtype, " ".join(failure.split())]
        for case in run.cases
        for failure in case.failures
    )
    return section("Failures", "", ["Operation", "Matrix", "dtype", "Failure"], rows)


def case_section(title: str, cases: list[Case], peers: list[str]) -> str:
    libraries = [name for name in (SUBJECT, *peers) if any(case.best(name) for case in cases)]
    header = ["Case", "dtype", *libraries, "Fastest peer", "Speed"]
    if any(case.first_calls_seconds for case in cases):
        header += ["Fresh call", "Planning"]

    def row(case: Case) -> list[str]:
        peer = case.fastest_peer
        cells = [case.label, case.dtype, *(time_of(case.best(name)) for name in libraries)]
        cells += [f"{peer.library} ({peer.call})" if peer else ABSENT, ratio(case.speedup)]
        if case.first_calls_seconds:
            cells += [duration(case.first_calls_seconds[0]), duration(case.planning_seconds)]
        return cells

    return section(title, "", header, map(row, cases))


def pay_off_rows(cases: list[Case]) -> Iterator[list[str]]:
    for method in ("mv", "mm"):
        for plain, optimized in plain_and_optimized(cases, method):
            if optimized.subject:
                products = products_to_pay_off(plain, optimized)
                yield [
                    plain.label,
                    plain.dtype,
                    duration(optimized.set_up_seconds),
                    time_of(plain.subject),
                    time_of(optimized.subject),
                    ratio(plain.subject.seconds / optimized.subject.seconds),
                    "never" if products is None else f"{products} products",
                ]


def bandwidth_section(run: Run) -> str:
    def rate(case: Case, timing: Timing | None) -> str:
        if timing is None:
            return ABSENT
        bytes_per_second = case.mv_bytes / timing.seconds
        return f"{bytes_per_second / 1e9:.1f} GB/s, {bytes_per_second / case.bandwidth:.0%}"

    def target(case: Case) -> str:
        if run.device != "cpu" or case.matrix not in BANDED:
            return ABSENT
        rate = case.mv_bytes / case.subject.seconds if case.subject else 0
        return judged(f"{BANDWIDTH_TARGET:.0%}", rate >= BANDWIDTH_TARGET * case.bandwidth)

    measured = "Memory bandwidth" if run.device == "cpu" else "The bandwidth of a copy on the GPU"
    return section(
        "mv beyond the cache",
        f"{measured} is measured after each case. The bytes counted are those "
        "of CSR with int32 indices and of both vectors, so a more compact layout can pass 100%.",
        ["Operation", "Matrix", "dtype", "Bandwidth", SUBJECT, "Target", "Fastest peer"],
        (
            [
                OPERATIONS[case.operation].title,
                case.matrix,
                case.dtype,
                f"{case.bandwidth / 1e9:.1f} GB/s",
                rate(case, case.subject),
                target(case),
                rate(case, case.fastest_peer),
            ]
            for case in run.cases
            if case.bandwidth
        ),
    )


def first_call_section(run: Run) -> str:
    return section(
        "First call in a new process",
        "From SciPy and NumPy operands (5000x5000, 100,000 entries) to the result, after imports.",
        ["Operation", "Cold disk cache", "Warm disk cache"],
        (
            [OPERATIONS[key].title, duration(seconds["cold"]), duration(seconds["warm"])]
            for key, seconds in run.first_calls.items()
        ),
    )


def markdown(run: Run) -> str:
    return paragraphs(
        "# msparse benchmark",
        machine_section(run),
        summary_section(summary_rows(run)),
        failure_section(run),
        "The tables below give each library's fastest call. *Fresh call* is msparse's first call "
        "on a new tensor, with compiled kernels. *Planning* is what that tensor's set-up and first "
        "calls (four, or one if they are long) cost beyond as many later calls.",
        *(
            case_section(OPERATIONS_ON[run.device][key].title, cases, run.peers)
            for (key,), cases in grouped(run.cases, "operation").items()
        ),
        section(
            "When optimize() pays",
            "A case with columns is mm, and the others are mv.",
            ["Case", "dtype", "optimize()", "Before", "After", "Gain", "Pays after"],
            pay_off_rows(run.cases),
        ),
        bandwidth_section(run),
        first_call_section(run),
    )


def write(run: Run, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    run.save(folder / "results.json")
    (folder / "results.md").write_text(markdown(run) + "\n", encoding="utf-8")
    chart.draw(run, folder / "results.png")


def digest(run: Run, folder: Path) -> str:
    return paragraphs(
        machine_section(run),
        summary_section(summary_rows(run)),
        bandwidth_section(run),
        failure_section(run),
        f"Wrote results.md, results.json and results.png in {folder}",
    )
