"""The command line: `python -m msparse warmup` and `python -m msparse run`."""

import argparse
import multiprocessing
import os
import sys
import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path
from time import perf_counter

from msparse._base.kernel_store import make_folder
from msparse._tools import warmup
from msparse.interop._running import run_script
from msparse.kernels_cpu.compiler import disk_cache, simd, target
from msparse.kernels_cpu.compiler.threads import get_num_threads

_DTYPES = ["float32", "float64"]
_WIDEST = 1024
_MOST_PROCESSES = 16  # more would only wait for the longest step
_ADVICE = "Set NUMBA_CACHE_DIR to a writable folder with free space, here and where msparse runs."


def _width(text: str) -> int:
    if not (text.isdecimal() and 2 <= int(text) <= _WIDEST):
        raise argparse.ArgumentTypeError(f"a width is from 2 to {_WIDEST} columns, not {text}")
    return int(text)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python -m msparse")
    commands = parser.add_subparsers(dest="command", required=True)
    summary = "Run a script, unchanged, with SciPy's sparse matrices and PyG's layers on msparse."
    run = commands.add_parser("run", help=summary, description=summary)
    run.add_argument("--report", action="store_true", help="list what msparse took and left")
    run.add_argument("script", nargs=argparse.PARSER, help="a Python file, and its arguments")

    summary = "Compile the CPU kernels into the disk cache, so that programs start quickly."
    warm_up = commands.add_parser(
        "warmup",
        help=summary,
        description=summary,
        epilog="The kernels serve these versions of Python, Numba and NumPy. "
        "NUMBA_CACHE_DIR chooses the cache folder.",
    )
    warm_up.add_argument(
        "--dtypes",
        nargs="+",
        choices=_DTYPES,
        default=_DTYPES,
        help="of the values (default: both)",
    )
    warm_up.add_argument(
        "--widths",
        nargs="*",
        type=_width,
        metavar="COLUMNS",
        help="of the dense operand in mm (default: all)",
    )
    warm_up.add_argument(
        "--level",
        nargs="+",
        choices=sorted(target.LEVELS),
        default=[],
        help="instruction sets to build for, as in an image (default: this processor model)",
    )
    return parser


def _require_writable_cache() -> None:
    refusals = []
    for folder in disk_cache.store.folders:
        try:
            make_folder(folder)
            with tempfile.TemporaryFile(dir=folder) as probe:
                probe.write(b"room")
        except OSError as error:
            refusals.append(f"{folder} ({error.strerror})")
        else:
            return
    sys.exit(f"No kernel can be cached: cannot write to {' or '.join(refusals)}. {_ADVICE}")


def _run(steps: Sequence[warmup.Step], in_this_process: bool) -> None:
    """One line a step, and no control codes, so that a log reads as a terminal does."""
    longest = max(len(title) for title, _ in steps)
    finished = map(warmup.run, steps) if in_this_process else _on_all_cores(steps)
    for number, (title, seconds) in enumerate(finished, 1):
        print(f"[{number:2}/{len(steps)}] {title:<{longest}}{seconds:6.1f} s", flush=True)


def _on_all_cores(steps: Sequence[warmup.Step]) -> Iterator[tuple[str, float]]:
    """In processes, since Numba compiles one function at a time."""
    count, context = min(get_num_threads(), _MOST_PROCESSES), multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(count, context, warmup.end_with_parent) as processes:
        try:
            for finished in as_completed([processes.submit(warmup.run, step) for step in steps]):
                yield finished.result()
        except BrokenProcessPool:
            sys.exit("A process was killed. If memory is short, set NUMBA_NUM_THREADS=1.")
        except BaseException:
            for process in multiprocessing.active_children():
                process.terminate()
            raise


def _warm_up(dtypes: Sequence[str], widths: Sequence[int] | None, levels: Sequence[str]) -> None:
    for level in levels:
        if "sse2" in (lacking := ", ".join(target.lacking(level))):
            sys.exit("Levels exist only on x86-64. Use NUMBA_CPU_NAME=generic to build and to run.")
        if lacking:
            sys.exit(f"warmup runs what it builds, but this machine lacks {level}'s {lacking}.")
    _require_writable_cache()
    start = perf_counter()
    try:
        for level in levels or [""]:
            if level:  # Numba settles on a processor once, so only new processes can follow this
                print(f"For {level}:", flush=True)
                os.environ.update(NUMBA_CPU_NAME=level, NUMBA_CPU_FEATURES=target.LEVELS[level])
                simd.register_bytes.cache_clear()
            _run(list(warmup.steps(dtypes, widths)), get_num_threads() == 1 and not level)
    except KeyboardInterrupt:
        sys.exit("\nInterrupted. The kernels compiled so far stay cached.")
    folders = disk_cache.store.folders
    if not (places := " and ".join(str(it) for it in folders if any(it.glob("*.nbc")))):
        sys.exit(f"No kernel was cached in {' or '.join(map(str, folders))}. {_ADVICE}")
    print(f"Done in {perf_counter() - start:.0f} s. The kernels are cached in {places}")


def _main(arguments: Sequence[str] | None = None) -> None:
    parser = _parser()
    options = parser.parse_args(arguments)
    if options.command == "warmup":
        _warm_up(options.dtypes, options.widths, options.level)
    elif Path(options.script[0]).is_file():
        run_script(options.script, options.report)
    else:
        parser.error(f"there is no file {options.script[0]}")


if __name__ == "__main__":
    _main()
