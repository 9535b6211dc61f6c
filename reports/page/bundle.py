"""Vega, Vega-Lite and vega-embed as one script, kept in the user's cache since it takes seconds to build."""

import hashlib
import os
from contextlib import suppress
from pathlib import Path

import vl_convert

from profcollect.atomic import replace_files
from profcollect.reports.charts.files import VEGA_LITE_VERSION


def vega_bundle() -> str:
    path = _cache_file()
    with suppress(OSError, ValueError):
        digest, _, script = path.read_bytes().partition(b"\n") if path else (b"", b"", b"")
        if digest == _digest(script):
            return script.decode()
    bundle = vl_convert.javascript_bundle(vl_version=VEGA_LITE_VERSION)  # type: ignore[call-arg]
    # Inside a <script> element, these two sequences are markup even within a string.
    bundle = bundle.replace("</script", r"<\/script").replace("<!--", r"\x3c!--")
    if path:
        # Without a cache the page is only slower.
        with suppress(OSError):
            path.parent.mkdir(parents=True, exist_ok=True)
            replace_files({path: _digest(bundle.encode()) + b"\n" + bundle.encode()})
    return bundle


def _digest(script: bytes) -> bytes:
    return hashlib.sha256(script).hexdigest().encode()


def _cache_file() -> Path | None:
    try:
        root = Path(
            os.environ.get("XDG_CACHE_HOME") or os.environ.get("LOCALAPPDATA") or Path.home() / ".cache"
        )
    except RuntimeError:
        return None
    versions = f"{VEGA_LITE_VERSION}-{vl_convert.get_vega_version()}-{vl_convert.get_vega_embed_version()}"
    return root / "profcollect" / f"vega-lite-{versions}.js"
