"""How everything is compiled with Numba and cached: the learners' kernels, and the compiled envs."""

from marl_runtime.compiled.linker import compile_entry, compiled

__all__ = ["compile_entry", "compiled"]
