"""Running a script with each library's switch turned on as soon as the script imports it."""

import builtins
import importlib
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any

from msparse.interop._switch import Switch

_BRIDGES = {"scipy.sparse": "msparse.interop.scipy", "torch_geometric": "msparse.interop.pyg"}
_LIBRARY_OF = {name: library for library, bridge in _BRIDGES.items() for name in (library, bridge)}


class _SwitchingFinder:
    """Finds the libraries as Python would, and turns a switch on once its library has loaded."""

    def __init__(self) -> None:
        self.switches: dict[str, Switch] = {}

    def turn_on(self, library: str) -> None:
        """A bridge that is still loading, as it imported the library, gets its turn later."""
        bridge = importlib.import_module(_BRIDGES[library])
        if library not in self.switches and hasattr(bridge, "accelerate"):
            self.switches[library] = bridge.accelerate()

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        spec: Any = PathFinder.find_spec(name, path) if name in _LIBRARY_OF else None
        if spec is not None:
            execute = spec.loader.exec_module

            def execute_and_switch(module: ModuleType) -> None:
                del spec.loader.exec_module
                execute(module)
                self.turn_on(_LIBRARY_OF[name])

            spec.loader.exec_module = execute_and_switch
        return spec


def _run_as_main(path: str) -> None:
    """Unlike runpy's, this module stays `__main__` for exit handlers and late threads."""
    loader, main = SourceFileLoader("__main__", path), ModuleType("__main__")
    vars(main).update(__file__=path, __loader__=loader, __cached__=None, __builtins__=builtins)
    sys.modules["__main__"] = main
    try:
        exec(compile(loader.get_data(path), path, "exec", dont_inherit=True), vars(main))
    except Exception as error:
        scripts_frames = error.__traceback__ and error.__traceback__.tb_next
        sys.excepthook(type(error), error.with_traceback(scripts_frames), scripts_frames)
        sys.exit(1)


def run_script(command: Sequence[str], reports: bool) -> None:
    """Run a script and its arguments as Python would. Reports go to standard error."""
    finder = _SwitchingFinder()
    for library in _BRIDGES.keys() & sys.modules.keys():
        finder.turn_on(library)
    sys.meta_path.insert(0, finder)
    sys.argv[:], script = command, command[0]
    if not sys.flags.safe_path:
        sys.path[0] = str(Path(script).resolve().parent)
    try:
        _run_as_main(str(Path(script).absolute()))
    finally:
        if reports:
            tables = [switch.report() for switch in finder.switches.values()]
            none = [f"The script did not import {' or '.join(_BRIDGES)}"]
            print(*tables or none, sep="\n", file=sys.stderr)
