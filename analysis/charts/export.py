"""Charts as files, with no use of the network."""

import json
from pathlib import Path
from typing import Any

import altair as alt

from store.errors import UserError

FORMATS = ("html", "svg", "png", "pdf", "json")


class _ScriptSafe(json.JSONEncoder):
    """Keeps a token such as `</script>` from ending the page's script."""

    def encode(self, o: Any) -> str:
        return super().encode(o).replace("<", "\\u003c")


def save(chart: alt.TopLevelMixin, path: Path) -> None:
    form = path.suffix.lower().lstrip(".")
    if form not in FORMATS:
        raise UserError(f"A chart cannot be saved as {path.name}. Use .{', .'.join(FORMATS)}.")
    extras: dict[str, Any] = {
        "html": {"inline": True, "json_kwds": {"cls": _ScriptSafe}},
        "png": {"scale_factor": 2},
    }
    path.parent.mkdir(parents=True, exist_ok=True)
    chart.save(path, format=form, **extras.get(form, {}))  # type: ignore[arg-type]
