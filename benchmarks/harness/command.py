"""The command line `python -m PACKAGE NAME [options]`, of the benchmarks and the stress checks."""

import argparse
import ast
import inspect
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from pathlib import Path

ROOT = Path(__file__).parents[2]

Option = dict[str, object]  # the keywords of `add_argument`


class UsageError(Exception):
    """An option asks for something that cannot be run."""


@dataclass(frozen=True)
class Commands:
    """Each name is a module of the package, with a function `run` that may return an exit status.

    The signature of `run` says which options the command takes, and gives their defaults.
    Keyword-only parameters become flags, and the others positional arguments.
    """

    package: str
    names: list[str]
    options: dict[str, Option]

    def parse(self, arguments: Sequence[str]) -> partial[int | None]:
        """Imports only the chosen module, since the others may need libraries that are absent."""
        parser = argparse.ArgumentParser(
            f"python -m {self.package}", description=self._docstring("__init__")
        )
        commands = parser.add_subparsers(metavar="NAME", required=True)
        for name in self.names:
            text = self._docstring(name)
            summary = text.splitlines()[0].replace("%", "%%")  # argparse formats it
            command = commands.add_parser(name, help=summary, description=text)
            if name in arguments[:1]:
                self._add_options(command, import_module(f"{self.package}.{name}").run)
        chosen = vars(parser.parse_args(arguments))
        return partial(chosen.pop("run"), **chosen)

    def run(self, arguments: Sequence[str]) -> int:
        try:
            return self.parse(arguments)() or 0
        except UsageError as error:
            raise SystemExit(f"error: {error}") from None

    def _docstring(self, module: str) -> str:
        return ast.get_docstring(ast.parse((ROOT / self.package / f"{module}.py").read_bytes()))

    def _add_options(self, command: argparse.ArgumentParser, run: Callable[..., object]) -> None:
        command.set_defaults(run=run)
        for name, parameter in inspect.signature(run).parameters.items():
            flag, keywords = f"--{name.replace('_', '-')}", self.options[name]
            if parameter.kind != parameter.KEYWORD_ONLY:
                command.add_argument(name, **keywords)
            elif parameter.default is parameter.empty:
                command.add_argument(flag, required=True, **keywords)
            else:
                action = command.add_argument(flag, default=parameter.default, **keywords)
                if parameter.default:
                    action.help += " (default: %(default)s)"


def option(help: str, **keywords: object) -> Option:
    return {"help": help, **keywords}


def at_least(least: float) -> Callable[[str], float]:
    """Reads a number of the same type as `least`."""

    def number(text: str) -> float:
        value = type(least)(text)
        if not value >= least:
            raise argparse.ArgumentTypeError(f"must be at least {least}, got {text}")
        return value

    return number


def absolute_path(text: str) -> Path:
    return Path(text).resolve()


def select(names: Collection[str], texts: Sequence[str]) -> list[str]:
    """Each text picks the name that equals it, or else all that contain it. No text picks all."""
    chosen = set()
    for text in texts:
        matches = [text] if text in names else [name for name in names if text in name]
        if not matches:
            raise UsageError(f"nothing matches {text!r}; there are {'; '.join(names)}")
        chosen.update(matches)
    return [name for name in names if name in chosen or not texts]
