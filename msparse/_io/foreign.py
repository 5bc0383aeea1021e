"""Formats that are not read, but recognised so that the message can say what to do."""

import re

# Version 4 has no signature. These are a variable's type, shape, complex flag and name.
_MATLAB_4_LITTLE_ENDIAN = rb"[\x00-\x34]\0{3}.{8}[\0\x01]\0{3}[\x02-\x40]\0{3}[A-Za-z]"
_MATLAB_4_BIG_ENDIAN = rb"\0\0[\x03\x04].{9}\0{3}[\0\x01]\0{3}[\x02-\x40][A-Za-z]"
_IN_MATLAB = "load it in MATLAB and save it with -v7"
_IN_OCTAVE = "load it in Octave and save it with -v7"
_REMEDIES = {
    rb"MATLAB 7\.3|MATLAB .{505}\x89HDF": f"a MATLAB v7.3 file, which is HDF5: {_IN_MATLAB}",
    _MATLAB_4_LITTLE_ENDIAN + b"|" + _MATLAB_4_BIG_ENDIAN: (
        f"a MATLAB v4 file: {_IN_MATLAB}, or use scipy.io.loadmat and from_scipy"
    ),
    rb"# Created by Octave|\s*# name: \w+\s+# type: ": f"in Octave's text format: {_IN_OCTAVE}",
    rb"Octave-1-[LB]": f"in Octave's binary format: {_IN_OCTAVE}",
    rb"\x89HDF": f"HDF5: read its arrays with h5py, or if it is Octave's, {_IN_OCTAVE}",
    rb"\x93NUMPY": "one dense NumPy array: read it with numpy.load",
    rb"PK\x03\x04": "a zip archive: extract it, or if it is NumPy's, end its name in .npz",
    rb"\xfd7zXZ\0": "compressed with xz: unpack it first",
    rb"\x28\xb5\x2f\xfd": "compressed with zstd: unpack it first",
    rb"\x1f\x9d": "compressed with Unix compress: unpack it first",
    rb"\x1f\x8b\x08|BZh\d1AY": "compressed twice: unpack it once first",
}


def describe_foreign(start: bytes) -> str | None:
    """What a file that starts like this is, and the remedy."""
    for signature, remedy in _REMEDIES.items():
        if re.match(signature, start, re.DOTALL):
            return f"the file is {remedy}"
    return None
