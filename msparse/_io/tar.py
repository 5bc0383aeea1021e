"""The one matrix in a tar archive, found without extracting it."""

import contextlib
import tarfile
from collections.abc import Collection, Iterator
from pathlib import PurePosixPath
from typing import IO, Any

from msparse._io.compression import plain_name
from msparse._io.messages import listed

_LONGEST_DESCRIPTION = 2**24
_DESCRIPTIONS = b"LKxXg"  # the types of the records with a member's long name and attributes


class _Member(tarfile.TarInfo):
    def _proc_member(self, archive: tarfile.TarFile) -> tarfile.TarInfo:  # the hook for subclasses
        if self.type in _DESCRIPTIONS and self.size > _LONGEST_DESCRIPTION:  # it is read at once
            raise tarfile.ReadError(f"a name or attribute of {self.size} bytes")
        return super()._proc_member(archive)  # type: ignore[misc]


def has_header(start: bytes) -> bool:
    return start[257:263] in (b"ustar\0", b"ustar ") and b"\0" in start[:257]


@contextlib.contextmanager
def open_archive(file: IO[bytes]) -> Iterator[tarfile.TarFile]:
    try:
        with tarfile.open(fileobj=file, mode="r:", tarinfo=_Member, errors="replace") as archive:
            yield archive
    except tarfile.TarError as error:
        raise ValueError(f"the file is truncated, damaged or no tar archive ({error})") from None


def files_in(archive: tarfile.TarFile) -> Iterator[tuple[PurePosixPath, tarfile.TarInfo]]:
    for member in archive:
        path = PurePosixPath(member.name)
        if member.isfile() and not path.name.startswith("._"):  # where macOS keeps attributes
            yield path, member


@contextlib.contextmanager
def open_member(archive: tarfile.TarFile, member: tarfile.TarInfo) -> Iterator[Any]:
    """The member as a file, whose name is added to any complaint about it."""
    try:
        yield archive.extractfile(member)
    except ValueError as error:
        raise ValueError(f"in {PurePosixPath(member.name)}: {error}") from error


def choose_matrix(paths: Collection[PurePosixPath]) -> PurePosixPath:
    """SuiteSparse's name/name.mtx, or else the only matrix."""
    if not paths:
        raise ValueError("the archive holds no file that ends in .mtx, .rb, .mat, .rua or the like")
    stems = {path: plain_name(path).stem for path in paths}
    # Right-hand sides and the like are called name_b.mtx, name_coord.mtx, ...
    prefixes = tuple(f"{stem}_" for stem in stems.values())
    mains = [path for path, stem in stems.items() if not stem.startswith(prefixes)]
    candidates = [path for path, stem in stems.items() if stem == path.parent.name] or mains
    if len(candidates) > 1:
        raise ValueError(f"the archive holds several matrices; extract one of {listed(candidates)}")
    (path,) = candidates
    if stems[path] == f"{path.parent.name}_b":
        raise ValueError(
            f"the archive holds {path}, but not the matrix it belongs to; extract it to load it"
        )
    return path
