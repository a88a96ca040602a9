"""Attaches the allocwatch probe, then runs the sitecustomize that this one shadows.

`allocwatch install-probe` copies this file. Any Python may load it, however old, so it has no annotations.
"""

import os
import sys

_HERE = os.path.dirname(os.path.abspath(__file__))


class _PublicApi:
    """Last on sys.meta_path, so `import allocwatch` works where the package is not installed."""

    @staticmethod
    def find_spec(name, path=None, target=None):  # type: ignore[no-untyped-def]
        if name != "allocwatch":
            return None
        from importlib.util import spec_from_file_location

        return spec_from_file_location(name, os.path.join(_HERE, "_allocwatch_probe", "_public.py"))


def _attach():  # type: ignore[no-untyped-def]
    try:
        if sys.version_info >= (3, 10) and "_allocwatch_probe" not in sys.modules:
            __import__("_allocwatch_probe").attach()
            sys.meta_path.append(_PublicApi)
    except Exception as error:
        sys.stderr.write("allocwatch: the probe is off in this process: " + repr(error) + "\n")


def _chain():  # type: ignore[no-untyped-def]
    """Errors of the shadowed module pass through, so Python reports them as it would have without us."""
    ours = sys.modules.pop("sitecustomize")
    hidden = [(index, entry) for index, entry in enumerate(sys.path) if os.path.abspath(entry) == _HERE]
    for index, _ in reversed(hidden):
        del sys.path[index]
    try:
        __import__("sitecustomize")
    except ImportError as error:
        if getattr(error, "name", "sitecustomize") != "sitecustomize":
            raise
    finally:
        for index, entry in hidden:
            sys.path.insert(index, entry)
        sys.modules.setdefault("sitecustomize", ours)


if __name__ == "sitecustomize":
    _attach()  # type: ignore[no-untyped-call]
    _chain()  # type: ignore[no-untyped-call]
