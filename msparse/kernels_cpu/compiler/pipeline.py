"""Numba's compiler, without its support for negative subscripts and the work that it repeats.

That support costs a test on every array access, which is dear in a sparse product. Kernels compiled
here index like C: `array[-1]` is out of bounds.

Numba optimises each function, and makes machine code of it, both alone and within every caller.
Here that is done once, for a whole kernel.
"""

from types import SimpleNamespace

import llvmlite.binding as llvm
from numba import types
from numba.core import ir
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import CompilerBase, DefaultPassBuilder, StateDict
from numba.core.compiler_machinery import FunctionPass, PassManager, register_pass
from numba.core.typed_passes import NopythonTypeInference


def _is_subscript(node: ir.Inst) -> bool:
    return isinstance(node, ir.SetItem) or (isinstance(node, ir.Expr) and node.op == "getitem")


def _unsigned(index: types.Type) -> types.Type:
    if isinstance(index, types.BaseTuple):
        return types.BaseTuple.from_types([_unsigned(part) for part in index])
    return types.uintp if isinstance(index, types.Integer) else index


@register_pass(mutates_CFG=False, analysis_only=False)
class _UnsignedSubscripts(FunctionPass):  # type: ignore[misc]
    _name = "msparse_unsigned_subscripts"

    def __init__(self) -> None:  # abstract in Numba's base class
        super().__init__()

    def run_pass(self, state: StateDict) -> bool:
        for node, signature in list(state.calltypes.items()):
            if _is_subscript(node) and isinstance(signature.args[0], types.Array):
                array, index, *value = signature.args
                del state.calltypes[node]
                state.calltypes[node] = signature.replace(args=(array, _unsigned(index), *value))
        return True


class _KernelLibrary(JITCodeLibrary):  # type: ignore[misc]
    """It gets only the full optimiser. Numba's earlier passes serve reference counting."""

    def _optimize_functions(self, module: llvm.ModuleRef) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        passes, builder = self._codegen._module_pass_manager()
        passes.run(self._final_module, builder)


class _HelperLibrary(_KernelLibrary):
    """It is only ever linked into a kernel, so it has no machine code and no address."""

    codegen = SimpleNamespace(set_env=lambda name, environment: None)

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True

    def get_pointer_to_function(self, name: str) -> int:
        self._ensure_finalized()
        return 0


class KernelCompiler(CompilerBase):  # type: ignore[misc]
    def define_pipelines(self) -> list[PassManager]:
        state = self.state
        library = _HelperLibrary if state.flags.no_cpython_wrapper else _KernelLibrary
        state.library = library(state.targetctx.codegen(), state.func_id.func_qualname)
        state.library.enable_object_caching()
        pipeline = DefaultPassBuilder.define_nopython_pipeline(state)
        pipeline.add_pass_after(_UnsignedSubscripts, NopythonTypeInference)
        pipeline.finalize()
        return [pipeline]
