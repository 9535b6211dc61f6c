"""Vega, Vega-Lite and vega-embed as one script, kept in the user's cache since it takes seconds to build."""

import hashlib
import os
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

from profcollect.atomic import replace_files
from profcollect.reports.charts.files import VEGA_LITE_VERSION
from profcollect.reports.charts.renderer import NOT_INSTALLED, render

# Given a snippet, vl-convert bundles without starting its JavaScript engine, so this works under `ulimit -v`.
_SNIPPET = "window.vegaEmbed = vegaEmbed; window.vegaLite = vegaLite; window.vega = vega;"


def vega_bundle() -> tuple[str, str]:
    """The script, or else why there is none."""
    try:
        path = _cache_file(version("vl-convert-python"))
    except PackageNotFoundError:
        return "", NOT_INSTALLED
    with suppress(OSError, ValueError):
        digest, _, script = path.read_bytes().partition(b"\n") if path else (b"", b"", b"")
        if digest == _digest(script):
            return script.decode(), ""
    (built,), failure = render(
        [("javascript_bundle", {"snippet": _SNIPPET, "vl_version": VEGA_LITE_VERSION})]
    )
    if not built:
        return "", failure
    # Inside a <script> element, these two sequences are markup even within a string.
    bundle = built.decode().replace("</script", r"<\/script").replace("<!--", r"\x3c!--")
    if path:
        # Without a cache the page is only slower.
        with suppress(OSError):
            path.parent.mkdir(parents=True, exist_ok=True)
            replace_files({path: _digest(bundle.encode()) + b"\n" + bundle.encode()})
    return bundle, ""


def _digest(script: bytes) -> bytes:
    return hashlib.sha256(script).hexdigest().encode()


def _cache_file(renderer: str) -> Path | None:
    try:
        root = Path(
            os.environ.get("XDG_CACHE_HOME") or os.environ.get("LOCALAPPDATA") or Path.home() / ".cache"
        )
    except RuntimeError:
        return None
    return root / "profcollect" / f"vega-lite-{VEGA_LITE_VERSION}-{renderer}.js"
