"""A strict Matrix Market reader.

SciPy's parser is fast but trusting: it drops whatever follows the start of a number, and crashes
on NUL bytes, empty arrays and an unfinished last line. So it only ever gets checked entries under
a plain "general" header, and symmetry is applied here.
"""

import math
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from msparse._io.matrix_market.body import FORTRAN_EXPONENT, Body
from msparse._io.matrix_market.header import Header, check_room, read_header
from msparse._io.messages import quote
from msparse._io.symmetry import find_mirror_images, mirror_entries, mirror_values
from msparse._io.text import as_text


def read_matrix_market(file: IO[bytes], size: int | None = None) -> Any:
    """Return a coo_array for a coordinate file and an ndarray for an array file."""
    with as_text(file) as text:
        header = read_header(text)
        if size is not None:
            check_room(header, size)
        body = Body(header, text)
        entries = body.parse()
    if header.index_names:
        _check_range(header, body, entries.data)
        return entries if header.symmetry == "general" else _mirror_sparse(header, body, entries)
    values = entries.ravel()
    _check_range(header, body, values)
    if values.dtype.kind in "fc":
        body.restore_negative_zeros(values.view(np.float64))
    if len(values) > header.entry_count:
        values = _drop_zero_diagonal(header, body, values)
    return _arrange_dense(header, values)


def _check_range(header: Header, body: Body, values: NDArray[Any]) -> None:
    """Refuse values that overflowed as they were read, or that will when they are mirrored."""
    for number, line in body.entry_lines(np.isinf(values)):
        for word in line.translate(FORTRAN_EXPONENT).lower().split():
            if b"inf" not in word and math.isinf(float(word)):
                raise ValueError(f"line {number}: {quote(line.decode())} overflows float64")
    if header.symmetry == "skew-symmetric" and header.field == "integer":
        for number, _ in body.entry_lines(values == -(2**63)):
            raise ValueError(f"line {number}: the negated value overflows int64")


def _mirror_sparse(header: Header, body: Body, entries: Any) -> Any:
    for number, line in body.entry_lines(find_mirror_images(*entries.coords)):
        raise ValueError(
            f"line {number}: {quote(line.decode())} mirrors an earlier entry, but a "
            f"{header.symmetry} file stores one triangle; if it has both, label it 'general'"
        )
    return mirror_entries(entries, header.symmetry)


def _drop_zero_diagonal(header: Header, body: Body, values: NDArray[Any]) -> NDArray[Any]:
    on_diagonal = np.equal(*np.triu_indices(header.shape[0]))
    for number, line in body.entry_lines(on_diagonal & (values != 0)):
        raise ValueError(
            f"line {number}: the file has enough entries to list the diagonal, which is 0 in a "
            f"skew-symmetric matrix; found {quote(line.decode())}"
        )
    return values[~on_diagonal]


def _arrange_dense(header: Header, values: NDArray[Any]) -> NDArray[Any]:
    if header.symmetry == "general":
        return np.ascontiguousarray(values.reshape(header.shape, order="F"))
    # The file lists the lower triangle by columns, which is the upper one's order by rows.
    upper = np.triu(np.ones(header.shape, dtype=bool), int(header.symmetry == "skew-symmetric"))
    matrix = np.zeros(header.shape, dtype=values.dtype)
    matrix[upper] = mirror_values(values, header.symmetry)
    matrix.T[upper] = values
    return matrix
