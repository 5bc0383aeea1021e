"""Takes a kernel as far as a launch would, short of the driver: to PTX and to machine code."""

import re
from types import SimpleNamespace
from unittest import mock

import numpy as np
from cuda.bindings import nvjitlink
from numba.cuda import codegen, dispatcher, types
from numba.cuda.np.numpy_support import from_dtype

ARCHITECTURES = [(8, 0), (9, 0)]


def compile_kernel(kernel, argument_types):
    """The PTX for each architecture. Types are (dtype name, axes), with None for a scalar's."""
    signature = tuple(_numba_type(*described) for described in argument_types)
    oldest = ARCHITECTURES[0]
    gpu = SimpleNamespace(compute_capability=oldest)
    with (
        mock.patch.object(dispatcher, "get_current_device", return_value=gpu),
        mock.patch.object(codegen.CUDACodeLibrary, "_ensure_cc", lambda _, cc: cc or oldest),
    ):
        compiled = dispatcher._Kernel(kernel.py_func, signature, **kernel.targetoptions)
    for numba_type, (dtype, ndim) in zip(signature, argument_types, strict=True):
        if ndim is None:  # an array of any dtype goes as a pointer
            compiled._prepare_args(numba_type, np.dtype(dtype).type(1), 0, [], [])
    return {cc: compiled.library.get_asm_str(cc) for cc in ARCHITECTURES}


def _numba_type(dtype, ndim):
    element = from_dtype(np.dtype(dtype))
    return element if ndim is None else types.Array(element, ndim, "C")


def spilled_bytes(ptx, cc, *options):
    """Assemble `ptx`, and return the bytes that it moves between registers and memory."""
    options = ["-arch=sm_{}{}".format(*cc), "-Xptxas=-v", "-verbose", "-no-cache", *options]
    linker = nvjitlink.create(len(options), options)
    try:
        source = ptx.encode()
        nvjitlink.add_data(linker, nvjitlink.InputType.PTX, source, len(source), "kernel.ptx")
        nvjitlink.complete(linker)
        log = _log(linker, nvjitlink.get_info_log_size, nvjitlink.get_info_log)
    except nvjitlink.nvJitLinkError as error:
        error.add_note(_log(linker, nvjitlink.get_error_log_size, nvjitlink.get_error_log))
        raise
    finally:
        nvjitlink.destroy(linker)
    spills = re.findall(r"(\d+) bytes spill", log)
    assert spills, f"the assembler does not report on spills:\n{log}"
    return sum(map(int, spills))


def _log(linker, get_size, get_text):
    text = bytearray(get_size(linker))
    get_text(linker, text)
    return text.decode()


def float64_instructions(ptx):
    return sorted(set(re.findall(r"(?<![\w.])\w[\w.]*\.f64[\w.]*", ptx)))
