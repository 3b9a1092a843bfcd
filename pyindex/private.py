"""Every use of an interface that torch or Triton does not document. Check this file on an upgrade."""

from __future__ import annotations

import ctypes
import functools
import operator
import re
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.autograd import forward_ad

_guards: Any = torch._C._dynamo.guards

#: `torch.empty_strided` for the CPU at half the cost; Inductor's generated code calls it too.
empty_strided_cpu: Callable[..., torch.Tensor] = _guards._empty_strided_cpu
#: The same for the current GPU.
empty_strided_gpu: Callable[..., torch.Tensor] = _guards._empty_strided_cuda

#: Source text for host functions, true while any tensor may carry a forward-mode tangent.
DUAL_LEVEL_ACTIVE = "{}._current_level >= 0"
dual_levels: Any = forward_ad

#: `torch.autograd.graph.increment_version` for a tuple of tensors, without its Python wrapper.
increment_versions: Callable[..., None] = torch._C._increment_version

#: `torch.jit.is_tracing` without its Python wrapper.
is_tracing: Callable[[], bool] = torch._C._is_tracing

PLAIN_TYPES = (torch.Tensor, torch.nn.Parameter)
_MODE_KEYS = tuple(torch._C._TorchDispatchModeKey.__members__.values())
_PLAIN_KEYS = re.compile(
    r"CPU|CUDA|Meta|ADInplaceOrView|BackendSelect|Conjugate|Negative|Auto(grad|cast)(CPU|CUDA|Meta|Functionality)"
)


@functools.lru_cache(maxsize=256)
def _keys_are_plain(bits: int) -> bool:
    keys = str(torch._C.DispatchKeySet.from_raw_repr(bits))
    return all(_PLAIN_KEYS.fullmatch(key) for key in re.findall(r"\w+", keys)[1:])


def is_plain(tensor: torch.Tensor) -> bool:
    """Whether the tensor is ordinary strided memory, with no transform, tracer or dispatch mode watching it."""
    return (
        type(tensor) in PLAIN_TYPES
        and _keys_are_plain(torch._C._dispatch_keys(tensor).raw_repr())
        and _keys_are_plain(torch._C._dispatch_tls_local_include_set().raw_repr())
        # Kernels negate by flipping a sign bit, which is not how an integer is negated.
        and not (tensor.is_neg() and not (tensor.is_floating_point() or tensor.is_complex()))
    )


def has_data(tensor: torch.Tensor) -> bool:
    """Whether Python may branch on the tensor's values."""
    return not (
        torch.compiler.is_compiling()
        or tensor.is_meta
        or under_transform()
        or is_tracing()
        or isinstance(tensor, torch._subclasses.FakeTensor)
        or any(map(torch._C._get_dispatch_mode, _MODE_KEYS))
    )


def tensor_guard(tensor: torch.Tensor, strides: Sequence[int | None]) -> Callable[[Any], bool]:
    """One native test that a value is like `tensor` in all but its sizes and the strides given as `None`.

    It compares type, dtype, device, rank, `requires_grad`, and the dispatch keys with this thread's modes applied.
    """
    sizes = [None] * tensor.dim()
    return _guards.TensorGuards(tensor, dynamic_dims_sizes=[sizes], dynamic_dims_strides=[list(strides)]).check


def stamp(tensor: torch.Tensor) -> tuple[int, int]:
    """A value that changes when the tensor is written or moved. Tensors made in inference mode count no writes."""
    return version(tensor), address(tensor)


#: The count of writes to a tensor that was not made in inference mode.
writes: Callable[[torch.Tensor], int] = operator.attrgetter("_version")
#: Source text for `version`.
VERSION = "(-1 if {0}.is_inference() else {0}._version)"


def version(tensor: torch.Tensor) -> int:
    """The count of writes to the tensor, or -1 if it was made in inference mode and has none."""
    return -1 if tensor.is_inference() else tensor._version


def address(tensor: torch.Tensor) -> int:
    """Where the tensor's data starts, or 0 if it has no memory of its own."""
    return tensor.data_ptr() if type(tensor) in PLAIN_TYPES and torch._C._has_storage(tensor) else 0


def dual_level_active() -> bool:
    return dual_levels._current_level >= 0


def under_transform() -> bool:
    """Whether a `torch.func` transform is running."""
    return torch._C._are_functorch_transforms_active()


def view_base(tensor: torch.Tensor) -> torch.Tensor | None:
    return tensor._base


def hide_sequence_protocol(cls: type) -> None:
    """Clear the class's `sq_item` slot, so that C code does not take its instances for sequences.

    torch would otherwise read `x[view]` as `x[tuple(view)]` whenever the View is short. `view[key]` is unaffected.
    """
    word = ctypes.sizeof(ctypes.c_void_p)
    methods = ctypes.c_size_t.from_address(id(cls) + object.__basicsize__ + 11 * word)  # tp_as_sequence
    assert id(cls) < methods.value < id(cls) + type.__basicsize__
    ctypes.c_size_t.from_address(methods.value + 3 * word).value = 0


def openmp_parallel() -> Any:
    """`GOMP_parallel` in the OpenMP runtime that torch has loaded, or `None` if this build has none."""
    return getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None)


def assert_async(condition: torch.Tensor, message: str) -> None:
    """Assert on the tensor's device, without waiting for it."""
    torch._assert_async(condition, message)


def triton_interpret(function: Callable[..., None], programs: int, args: Sequence[int]) -> None:
    """Run a kernel of int64 parameters in Triton's interpreter, whatever TRITON_INTERPRET says.

    It patches `triton.language` for the whole process while it runs. The function's globals must hold that module and
    `triton.language.core`. `InterpretedFunction` would type each integer by its value, and keep every function forever.
    """
    import numpy
    import triton.language as tl
    from triton.runtime import interpreter
    from triton.runtime.jit import JITFunction

    def splat(builder: Any, block: Any, scalar: Any) -> Any:
        """Triton's own gives a comparison's result the dtype of its operands."""
        return interpreter.TensorHandle(numpy.full(block.shape, scalar.data.reshape(())), scalar.dtype.scalar)

    handles = [interpreter.TensorHandle(numpy.array([arg], numpy.int64), tl.int64) for arg in args]
    builder, patches = interpreter.interpreter_builder, interpreter._LangPatchScope()
    try:
        patches.set_attr(JITFunction, "__call__", lambda self, *args, **options: self.fn(*args, **options))
        patches.set_attr(type(builder), "create_splat", splat)
        patches.set_attr(builder, "options", interpreter.InterpreterOptions(sanitize_overflow=False))
        with numpy.errstate(all="ignore"):
            interpreter.GridExecutor(function, [], (programs,))(*[tl.tensor(each, tl.int64) for each in handles])
    finally:
        patches.restore()


def triton_compile(
    kernel: Any, target: tuple[str, int | str, int], args: Sequence[int], options: dict[str, Any]
) -> Any:
    """Compile for a GPU that need not be present, through the argument binding that a launch uses."""
    from triton.backends.compiler import GPUTarget
    from triton.compiler import ASTSource, compile, make_backend
    from triton.runtime.jit import create_function_from_signature

    gpu = GPUTarget(*target)
    backend = make_backend(gpu)
    bind = create_function_from_signature(kernel.signature, kernel.params, backend)
    parsed, signature, constants, attributes = kernel._pack_args(backend, options, *bind(*args, **options))
    return compile(ASTSource(kernel, signature, constants, attributes), target=gpu, options=parsed.__dict__)


def triton_load(kernel: Any, count: int, options: dict[str, Any]) -> tuple[Callable[..., None], tuple[Any, ...]]:
    """Compile a kernel of `count` int64 parameters and load it on the current device, without launching it.

    Gives `launch` and `handles` for `launch(x, y, z, stream, *handles, *args)`, the call that `kernel[grid]` ends in.
    The steps before it only choose a specialisation, and the kernel must have none. Triton's launch hooks are not run.
    """
    binary = kernel.warmup(*[0] * count, grid=(1,), **options)
    binary._init_handles()
    return binary.run, (binary.function, binary.packed_metadata, None, None, None)


def triton_favours_last_dim() -> bool:
    """Whether Triton lays threads along a tensor's last dimension, and not its first, when none is contiguous."""
    import triton

    return not triton.__version__.startswith("3.6.")


def is_profiling() -> bool:
    return torch._C._autograd._profiler_enabled()


def cpu_allocations(call: Callable[[], object]) -> list[int]:
    """The bytes that torch's CPU allocator gives (+) and takes back (-) during a call, in order.

    The documented profiler has the same records, but writes to stderr each time it starts.
    """
    autograd: Any = torch.autograd
    config = torch._C._profiler.ProfilerConfig(
        torch._C._profiler.ProfilerState.CPU, False, True, False, False, False, torch._C._profiler._ExperimentalConfig()
    )
    autograd._enable_profiler_legacy(config)
    try:
        call()
    finally:
        threads = autograd._disable_profiler_legacy()
    return [event.cpu_memory_usage() for events in threads for event in events if event.kind() == "memory_alloc"]


def hidden_from_dynamo[Function: Callable[..., Any]](function: Function) -> Function:
    """Keep `torch.compile` out of a function and its callees, when code that it left uncompiled calls them."""
    frames: Any = torch._C._dynamo.eval_frame
    skip = frames._FrameAction.SKIP
    frames.set_code_exec_strategy(function.__code__, frames._FrameExecStrategy(skip, skip))
    return function


function_mode_active: Callable[[], bool] = torch._C._is_torch_function_mode_enabled


def function_modes() -> list[Any]:
    """This thread's active `TorchFunctionMode`s, but for the one that sets a default device."""
    from torch.utils._device import DeviceContext

    return [mode for mode in torch.overrides._get_current_function_mode_stack() if type(mode) is not DeviceContext]


def saved_tensor_hooks_active() -> bool:
    """Whether something, such as activation checkpointing, is watching what autograd saves."""
    return torch._C._autograd._top_saved_tensors_default_hooks(False) is not None


#: How many dispatch modes are active. `tensor_guard` overlooks those of `make_fx` and `FakeTensorMode`.
dispatch_modes: Callable[[], int] = torch._C._len_torch_dispatch_stack

#: The method by which `nn.DataParallel` copies a module for each device.
REPLICATE_METHOD = "_replicate_for_data_parallel"
