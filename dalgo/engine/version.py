"""Which dalgo this is. Only the standard library is imported, so that asking is quick."""

import hashlib
from functools import cache
from importlib import metadata
from pathlib import Path


@cache
def source_digest() -> str:
    """A hash of the package's code, which is the same wherever and however it is installed."""
    root, digest = Path(__file__).parents[1], hashlib.sha256()
    for name in sorted(file.relative_to(root).as_posix() for file in root.rglob("*.py")):
        if all(part.isidentifier() for part in name.removesuffix(".py").split("/")) and (
            not name.startswith("_examples/")
        ):
            code = (root / name).read_bytes().replace(b"\r\n", b"\n")
            digest.update(f"{name}\0{len(code)}\0".encode() + code)
    return digest.hexdigest()


@cache
def release() -> str | None:
    """None for a source tree that is not installed."""
    try:
        return metadata.version("dalgo")
    except metadata.PackageNotFoundError:
        return None
