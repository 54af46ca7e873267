"""What the examples' commands share."""

import argparse
import importlib
import math
import os
import sys
from collections.abc import Callable, Sequence
from typing import Any

import cubelet as cb


class Problem(Exception):
    """Why a command cannot do what it was asked, in one line."""


def start(package: str) -> None:
    """Run the command in an example's package."""
    try:
        command = importlib.import_module(".command", package)
    except ModuleNotFoundError as error:
        sys.exit(f"{package.rpartition('.')[2]}: {error}: install cubelet with its `examples` extra")
    command.main()


def reason(error: Exception) -> str:
    return " ".join((getattr(error, "strerror", None) or str(error) or type(error).__name__).split())


def parser_for(name: str, description: str | None) -> argparse.ArgumentParser:
    devices, parser = cb.devices(), argparse.ArgumentParser(name, description=description)
    parser.add_argument(
        "-d", "--device", choices=devices, default=devices[:2][-1], help="by default a GPU, if there is one"
    )
    return parser


def between(low: float, high: float = math.inf) -> Callable[[str], Any]:
    """For an option that is a number of the same type as `low`."""

    def number(text: str) -> Any:
        if not low <= (value := type(low)(text)) <= high or value == math.inf:
            limits = f"at least {low}" if high == math.inf else f"from {low} to {high}"
            raise argparse.ArgumentTypeError(f"must be {limits}, not {text}")
        return value

    return number


def check_output(output: str, *inputs: str | None) -> None:
    """Before the work, so that none is wasted."""
    if os.path.isdir(output) or not os.path.isdir(os.path.dirname(output) or "."):
        raise Problem(f"cannot write {output!r}: name a file in a folder that exists")
    for name in filter(None, inputs):
        if os.path.isfile(name) and os.path.isfile(output) and os.path.samefile(name, output):
            raise Problem(f"the result would overwrite {name!r}: name another file with --output")


def run(parser: argparse.ArgumentParser, arguments: Sequence[str] | None, command: Callable[..., None]) -> None:
    """Call `command` with the options, by name."""
    try:
        command(**vars(parser.parse_args(arguments)))
    except (Problem, MemoryError) as error:
        sys.exit(f"{parser.prog}: {reason(error)}")
