"""Errors and text for people. What came from a workload or a file stays text, whatever it holds."""

import sys
from contextlib import suppress


class CommandError(Exception):
    """Ends the command with one clear line."""

    def __init__(self, message: str, status: int = 1) -> None:
        super().__init__(message)
        self.status = status


def plain(text: object) -> str:
    """On one line, with escapes and other control characters spelt out."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in str(text))


def say(message: object) -> None:
    """To standard error: standard output may be the workload's."""
    with suppress(OSError):
        if sys.stderr:
            print(f"allocwatch: {plain(message)}", file=sys.stderr, flush=True)
