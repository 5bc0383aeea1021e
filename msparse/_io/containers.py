"""What a matrix file may be packed in: gzip, bzip2 and tar. Nothing is extracted to disk."""

import bz2
import contextlib
import gzip
import io
import tarfile
from collections.abc import Collection, Iterator
from pathlib import PurePath, PurePosixPath
from typing import TypeAlias, cast

from msparse._io.messages import listed

Stream: TypeAlias = io.BufferedReader | gzip.GzipFile | bz2.BZ2File  # each can peek

_GZIP, _BZIP2 = b"\x1f\x8b\x08", b"BZh"
_BLOCK = 2**20
_BLOCKS_AFTER_AN_ERROR = 16
_LONGEST_DESCRIPTION = 2**24
_DESCRIPTIONS = b"LKxXg"  # the types of the records with a member's long name and attributes


def plain_name(path: PurePath) -> PurePath:
    """The name that the file would have if it were not compressed."""
    ending = {".gz": "", ".bz2": "", ".tgz": ".tar"}.get(path.suffix.lower())
    return path if ending is None else path.with_name(path.stem + ending)


@contextlib.contextmanager
def decompressed(file: Stream) -> Iterator[Stream]:
    """The checked content. The first bytes tell the format, as browsers may unpack a .gz file."""
    start = file.peek(3)[:3]
    if start not in (_GZIP, _BZIP2):
        yield file
        return
    try:
        with gzip.open(file) if start == _GZIP else bz2.open(file) as content:
            try:
                yield content
            except ValueError:  # read on a little: a failing checksum names the cause better
                for _ in range(_BLOCKS_AFTER_AN_ERROR):
                    content.read(_BLOCK)
                raise
            while content.read(_BLOCK):
                pass
    except gzip.BadGzipFile:
        raise ValueError("the gzip data is damaged") from None


class _Member(tarfile.TarInfo):
    """Refuses a huge name or attribute, which tarfile would read into memory at once."""

    def _proc_member(self, archive: tarfile.TarFile) -> tarfile.TarInfo:  # the hook for subclasses
        if self.type in _DESCRIPTIONS and self.size > _LONGEST_DESCRIPTION:
            raise tarfile.ReadError(f"a name or attribute of {self.size} bytes")
        return super()._proc_member(archive)  # type: ignore[misc]


def is_tar(start: bytes) -> bool:
    return start[257:263] in (b"ustar\0", b"ustar ") and b"\0" in start[:257]


@contextlib.contextmanager
def open_archive(file: Stream) -> Iterator[tarfile.TarFile]:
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
def open_member(archive: tarfile.TarFile, member: tarfile.TarInfo) -> Iterator[Stream]:
    """The member as a file, whose name is added to any complaint about it."""
    try:
        yield cast(Stream, archive.extractfile(member))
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
