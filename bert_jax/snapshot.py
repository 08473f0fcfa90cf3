"""The package's source as it was when this process first imported it. The files may be edited later."""

from pathlib import Path

VERSION = "0.1.0"
PACKAGE = Path(__file__).parent


def read_sources() -> dict[Path, bytes]:
    return {path: path.read_bytes() for path in PACKAGE.rglob("[!.]*.py")}


SOURCES = read_sources()
