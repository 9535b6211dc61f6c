"""Writing files so that no reader sees half of one."""

import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path


def replace_files(files: Mapping[Path, bytes]) -> None:
    """None is put in place until all are written, so a full disk leaves the earlier ones whole."""
    token = os.urandom(4).hex()
    drafts = {path: path.with_name(f".{token}-{number}.tmp") for number, path in enumerate(files)}
    try:
        for path, draft in drafts.items():
            draft.write_bytes(files[path])
        for path, draft in drafts.items():
            draft.replace(path)
    except BaseException as error:
        for draft in drafts.values():
            with suppress(OSError):
                draft.unlink()
        # The error names a draft that is gone, or no file at all.
        if isinstance(error, OSError) and error.filename in (None, str(drafts[path])):
            raise OSError(error.errno, error.strerror, str(path)) from None
        raise
