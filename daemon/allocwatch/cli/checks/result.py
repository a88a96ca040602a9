"""What a check found."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Result:
    """FAIL keeps data from arriving. `warn` costs some of it, or may."""

    level: Literal["ok", "note", "warn", "FAIL"]
    subject: str
    fact: str
    remedy: str = ""
