"""Turns a module of kernels into machine code. Runs in a process of its own."""

import importlib

from llvmlite import binding as llvm
from numba.core.registry import cpu_target

from torchpace.ops import native
from torchpace.ops.manifest import CompiledModule
from torchpace.ops.target import target_machine
from torchpace.ops.wrappers import Wrapper

_NEEDS_NUMBA_RUNTIME = ("NRT_", "numba_", "Py", "_Py")


def compile_module(name: str) -> CompiledModule:
    importlib.import_module(name)
    wrappers = [
        Wrapper(entry) for entry in native.entry_points if entry.function.__module__ == name
    ]
    glue = cpu_target.target_context.create_module(name)
    exports = [each.emit_export(glue) for each in wrappers if not each.entry.symbol]
    overrides = [each.emit_override(glue) for each in wrappers if each.entry.symbol]

    module = llvm.parse_assembly(str(glue))
    for wrapper in wrappers:
        module.link_in(wrapper.compiled.library._get_module_for_linking(), preserve=True)
    entries = {wrapper.name for wrapper in wrappers}
    for function in module.functions:
        if not function.is_declaration and function.name not in entries:
            function.linkage = "internal"
    for variable in module.global_variables:
        if not variable.is_declaration:
            is_ours = variable.linkage == llvm.Linkage.weak_any
            variable.linkage = "external" if is_ours else "internal"

    machine = target_machine()
    builder = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(3))
    builder.getModulePassManager().run(module, builder)
    _check_is_self_contained(module)
    variables = [v.name for v in module.global_variables if v.linkage == llvm.Linkage.external]
    return CompiledModule(exports, overrides, variables, machine.emit_object(module))


def _check_is_self_contained(module: llvm.ModuleRef) -> None:
    for value in (*module.functions, *module.global_variables):
        if value.is_declaration and value.name.startswith(_NEEDS_NUMBA_RUNTIME):
            raise TypeError(f"A kernel uses {value.name}, which only numba's runtime has.")
