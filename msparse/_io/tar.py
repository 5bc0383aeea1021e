"""The one matrix in a tar archive, read without extracting it."""

import tarfile
from collections.abc import Callable, Collection, Mapping
from pathlib import PurePosixPath
from typing import IO, Any


def read_tar(file: IO[bytes], readers: Mapping[str, Callable[[IO[bytes]], Any]]) -> Any:
    """Return what the reader for its suffix makes of the archive's matrix."""
    try:
        with tarfile.open(fileobj=file, mode="r:", errors="replace") as archive:
            members = {PurePosixPath(member.name): member for member in archive if member.isfile()}
            while file.read(2**20):  # tarfile stops short of a compressed file's checksum
                pass
            path = _choose(members, readers)
            stream: Any = archive.extractfile(members[path])
            try:
                return readers[path.suffix.lower()](stream)
            except ValueError as error:
                raise ValueError(f"in {path}: {error}") from error
    except tarfile.TarError as error:
        raise ValueError(f"the file is truncated, damaged or no tar archive ({error})") from None


def _choose(paths: Collection[PurePosixPath], suffixes: Collection[str]) -> PurePosixPath:
    """SuiteSparse's name/name.mtx, or else the only matrix."""
    # macOS keeps a file's attributes in ._name.
    matrices = [p for p in paths if p.suffix.lower() in suffixes and not p.name.startswith("._")]
    if not matrices:
        raise ValueError(f"the archive holds no file that ends in {', '.join(suffixes)}")
    # Right-hand sides and the like are called name_b.mtx, name_coord.mtx, ...
    prefixes = tuple(f"{path.stem}_" for path in matrices)
    mains = [path for path in matrices if not path.stem.startswith(prefixes)]
    candidates = [path for path in matrices if path.stem == path.parent.name] or mains
    if len(candidates) > 1:
        names = ", ".join(map(str, candidates[:10])) + ", ..." * (len(candidates) > 10)
        raise ValueError(f"the archive holds several matrices; extract one of {names}")
    (path,) = candidates
    if path.stem == f"{path.parent.name}_b":
        raise ValueError(
            f"the archive holds {path}, but not the matrix it belongs to; extract it to load it"
        )
    return path
