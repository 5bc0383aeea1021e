"""Kernels that the simulator's own tests write in PTX. The real assembler must accept them."""

import cupy
import numpy as np

from msparse._base.kernel_store import digest
from msparse.kernels_cuda.compiler.cubins import assemble
from simulator import record
from simulator.machine import activity

_KERNEL = """
.version 8.6
.target sm_80
.address_size 64
.extern .shared .align 16 .b8 shared_memory[];
.visible .entry {name}(.param .u64 snippet_param_0) {{
    .reg .pred %p<4>;
    .reg .b16 %h<4>;
    .reg .b32 %r<4>, %thread, %block;
    .reg .b64 %d<4>, %out;
    ld.param.u64 %out, [snippet_param_0];
    mov.u32 %thread, %tid.x;
    mov.u32 %block, %ctaid.x;
    {body}
    ret;
}}
"""


def kernel_of(body):
    """A function that runs `body`, and returns the zeroed int32s that `%out` pointed to."""
    name, module = f"msparse_snippet_{digest(body)}", cupy.cuda.Module()
    ptx = _KERNEL.format(name=name, body=body)
    record.save(name, record.Compiled(name, [], ptx))
    module.load(assemble(ptx, "80"))

    def run(blocks=1, threads=1):
        out = cupy.zeros(64, np.int32)
        try:
            module.get_function(name)((blocks,), (threads,), (out,), 256)
        finally:
            activity.raise_faults()
        return out.get()

    return run
