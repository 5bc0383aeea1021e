"""Runs a launched kernel: the LLVM IR that Numba gave to NVVM, compiled for this processor."""

import ctypes
import functools
import inspect
import re
from unittest import mock

import llvmlite.binding as llvm
import numpy as np

from msparse.kernels_cuda.compiler import cubins
from simulator import machine, record
from simulator.machine import Launch, activity
from simulator.native import driver, launch_hook, threads

# isort: split
from numba.cuda.cudadrv import nvvm

_LAUNCH_FAILED = 719
_RENAMED = {
    r"(?m)^(target |!nvvm|@\"?llvm\.used).*$| addrspace\(\d\)": "",
    r"\baddrspacecast\b": "bitcast",
    r"llvm\.nvvm\.read\.ptx\.sreg\.(\w+)\.([xyz])": r"gpu_\1_\2",
    r"llvm\.nvvm\.read\.ptx\.sreg\.laneid": "gpu_laneid",
    r"llvm\.nvvm\.bar\.warp\.sync": "gpu_syncwarp",
    r"llvm\.nvvm\.barrier0": "gpu_syncthreads",
    r"llvm\.nvvm\.(shfl|vote)\.sync(\.i32)?": r"nvvm_\1",
    r"llvm\.nvvm\.membar\.gl": "gpu_threadfence",
    r'asm sideeffect "(ld|nanosleep)\..*?", ".*?"': r"@gpu_\1",
    r"__nv_fmax": "__nv_maxnum",
    r"__nv_(fabs|maxnum)f\b": r"llvm.\1.f32",
    r"__nv_(fabs|maxnum)\b": r"llvm.\1.f64",
}
_SUPPORT = """
declare i32 @gpu_shuffle(i32, i32, i32)
declare i32 @gpu_ballot(i32, i32)
define {i32, i1} @nvvm_shfl(i32 %mask, i32 %mode, i32 %value, i32 %lane, i32 %clamp) {
  %found = call i32 @gpu_shuffle(i32 %mask, i32 %value, i32 %lane)
  %pair = insertvalue {i32, i1} zeroinitializer, i32 %found, 0
  ret {i32, i1} %pair
}
define {i32, i1} @nvvm_vote(i32 %mask, i32 %mode, i1 %predicate) {
  %vote = zext i1 %predicate to i32
  %votes = call i32 @gpu_ballot(i32 %mask, i32 %vote)
  %pair = insertvalue {i32, i1} zeroinitializer, i32 %votes, 0
  ret {i32, i1} %pair
}
"""
_OPERATION = r"\S+ = (?:load [^%@]*|atomicrmw \w+ |cmpxchg )|store .*, "
_ACCESS = re.compile(rf"(?m)^  (?:{_OPERATION})(ptr [%@].*?),(?: .*,)? align (\d+).*$")
_compile_ptx = cubins.compile_ptx


def _compile_and_record(function, signature, name, architecture):
    with mock.patch.object(nvvm, "compile_ir", wraps=nvvm.compile_ir) as compile_ir:
        ptx = _compile_ptx(function, signature, name, architecture)
    constants = inspect.getclosurevars(function).nonlocals.items()
    numbers = [f"{key}={value}" for key, value in constants if isinstance(value, int)]
    description = " ".join([f"{function.__name__}({', '.join(map(str, signature))})", *numbers])
    record.save(name, record.Compiled(description, compile_ir.call_args.args[0]))
    return ptx


def _portable(text):
    for pattern, replacement in _RENAMED.items():
        text = re.sub(pattern, replacement, text)
    return llvm.parse_assembly(
        f"{text}\ndeclare i64 @gpu_ld(i64)\ndeclare void @gpu_nanosleep(i32)"
    )


def _entry(kernel):
    """A function that calls the kernel with the driver's array of pointers to its parameters."""
    types = [str(parameter.type) for parameter in kernel.arguments]
    loads = "".join(
        f"%slot{at} = getelementptr ptr, ptr %all, i64 {at}\n"
        f"%pointer{at} = load ptr, ptr %slot{at}\n%value{at} = load {type}, ptr %pointer{at}\n"
        for at, type in enumerate(types)
    )
    values = ", ".join(f"{type} %value{at}" for at, type in enumerate(types))
    call = f'call void @"{kernel.name}"({values})'
    return f"define void @entry(ptr %all) {{\n{loads}{call}\nret void\n}}"


@functools.cache
def _engine(name):
    module, *others = map(_portable, record.load(name).modules)
    defined = (it for it in module.functions if not it.is_declaration)
    (kernel,) = (it for it in defined if " void @" in str(it).partition("{")[0])
    entry = _entry(kernel)
    for other in (*others, llvm.parse_assembly(_SUPPORT)):
        module.link_in(other)
    target = llvm.Target.from_default_triple().create_target_machine(opt=0, jit=True)
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_simplify_cfg_pass()
    passes.run(module, llvm.create_pass_builder(target, llvm.create_pipeline_tuning_options()))
    checked = _ACCESS.sub(r"  call void @gpu_access(\1, i32 \2)\n\g<0>", str(module))
    module = llvm.parse_assembly(f"{checked}\ndeclare void @gpu_access(ptr, i32)\n{entry}")
    needed = (it.name for it in module.functions if it.is_declaration)
    missing = [name for name in needed if not re.match(r"gpu_|llvm\.(?!nvvm)", name)]
    assert not missing, f"the simulator lacks {missing}"
    engine = llvm.create_mcjit_compiler(module, target)
    engine.finalize_object()
    return engine


def _run(launch, shared_bytes, parameters):
    machine.catch_up()
    own = [it for it in machine.allocations.copy().items() if it[1].device == launch.device]
    ranges = np.array(sorted((start, start + it.size) for start, it in own), np.uint64)
    return threads.run_grid(
        *map(ctypes.c_void_p, (_engine(launch.name).get_function_address("entry"), parameters)),
        *(launch.blocks, launch.block_size, shared_bytes),
        *(ctypes.c_void_p(ranges.ctypes.data), len(ranges)),
        *(ctypes.c_uint64(activity.order.getrandbits(64)), ctypes.c_uint32(machine.POISON)),
    ).decode()


@ctypes.CFUNCTYPE(
    ctypes.c_int, ctypes.c_char_p, *[ctypes.c_uint] * 3, ctypes.c_ssize_t, ctypes.c_void_p
)
def _launch(name, blocks, block_size, shared_bytes, stream, parameters):
    launch = Launch(name.decode(), blocks, block_size, driver.get_device(), stream)
    if not launch.name.startswith("msparse_"):
        activity.cupy_launches.append(launch)
        machine.cupy_call.has_launched = True
        if not machine.cupy_call.is_open:
            activity.faults.append(f"nothing gives the values of {launch.name}")
        return 0
    activity.launches.append(launch)
    try:
        fault = _run(launch, shared_bytes, parameters)
    except Exception as error:
        fault = repr(error)
    if fault:
        activity.faults.append(f"{launch.name}: {fault}")
    return _LAUNCH_FAILED if fault else 0


llvm.initialize_native_target()
llvm.initialize_native_asmprinter()
threads.run_grid.restype = ctypes.c_char_p
cubins.compile_ptx = _compile_and_record
launch_hook.value = ctypes.cast(_launch, ctypes.c_void_p).value
