"""Plotly's script, changed so that a page starts only the kinds of chart that it draws."""

import importlib.util
import re
from pathlib import Path

# The script ends with `Plotly.register([a(), b(), ...])`, where each call starts a kind of chart.
_REGISTRATION = re.compile(r"\.register\(\[((?:[\w$]+\(\d*\),){30,}[\w$]+\(\d*\))\]\)")


def chart_library() -> str:
    """Starting all fifty kinds, maps and 3D among them, holds a page up for over a second.

    They are left as functions in `Plotly.unstarted`, which `assets/chart.js` calls. A release that
    registers them in another way is used as it is.
    """
    spec = importlib.util.find_spec("plotly")
    assert spec is not None
    assert spec.origin is not None
    script = (Path(spec.origin).parent / "package_data" / "plotly.min.js").read_text("utf-8")
    return _REGISTRATION.sub(_deferred, script)


def _deferred(calls: re.Match[str]) -> str:
    functions = ",".join(f"()=>{call}" for call in calls[1].split(","))
    return f".unstarted=[{functions}]"
