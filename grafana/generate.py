"""Write the dashboards' JSON: `python -m grafana.generate`."""

import json
from pathlib import Path

from grafana_foundation_sdk.cog.encoder import JSONEncoder

from . import fleet, workload

ROOT = Path(__file__).resolve().parent.parent
# Helm reads no file outside a chart, so the chart has its own copy.
FOLDERS = (ROOT / "grafana/dashboards", ROOT / "deploy/helm/allocwatch/dashboards")


def render() -> dict[str, str]:
    """Return each dashboard's JSON by its file name."""
    files = {}
    for board in (workload.build(), fleet.build()):
        for number, panel in enumerate(board.panels or [], start=1):
            panel.id_val = number
        files[f"{board.uid}.json"] = json.dumps(board, cls=JSONEncoder, indent=2, sort_keys=True) + "\n"
    return files


def main() -> None:
    for name, text in render().items():
        for folder in FOLDERS:
            (folder / name).write_text(text)


if __name__ == "__main__":
    main()
