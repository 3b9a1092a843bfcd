"""`fuse` keeps the meaning of the Python around a chain."""

import asyncio
import collections
import copy
import dataclasses
import functools
import importlib.util
import inspect
import io
import pickle
import sys
import traceback
import types
import weakref

import numpy as np
import pytest
import torch
from torch import nn

import pyindex as px
from tests.fusing import assert_alike, check, run_cell
from tests.helpers import T, ar, assert_same, counted, needs_torchscript

X, I, J = ar(4, 6).float(), T([3, 0, 3]), T([5, 1])  # noqa: E741
EXPECTED = X[I][:, J]


def assert_one_kernel(call, expected=EXPECTED):
    with counted() as change:
        assert_same(call(), expected)
    assert change["launches"] == 1


@px.fuse
def pick(x: torch.Tensor, i=I, /, *rest, j=J, **options) -> torch.Tensor:
    """Rows, then columns."""
    return x[i][:, j]


def test_signature_defaults_and_pickling():
    assert (pick.__name__, pick.__doc__, pick.__module__) == ("pick", "Rows, then columns.", __name__)
    assert str(inspect.signature(pick, follow_wrapped=False)) == str(inspect.signature(pick.__wrapped__))
    assert pickle.loads(pickle.dumps(pick)) is pick
    assert px.fuse(pick) is pick
    assert_one_kernel(lambda: pick(X))
    assert not [name for name in globals() if "pyindex" in name]


def test_defaults_and_decorators_are_evaluated_once():
    log = []

    def register(function):
        log.append("decorator")
        return function

    @px.fuse
    @register
    def f(x, seen=log.append("default") or [], call=lambda: 0):  # noqa: B008
        seen.append(1)
        return x[I][:, J], len(seen)

    assert [f(X)[1], f(X)[1]] == [1, 2]
    assert log == ["default", "decorator"]


def test_closures_share_their_cells():
    calls, rows = 0, T([1])

    @px.fuse
    def f(x):
        nonlocal calls
        calls += 1
        return x[rows][:, columns]

    rows, columns = I, J
    assert_one_kernel(lambda: f(X))
    assert calls == 1


def test_each_closure_of_one_function_keeps_its_own_values():
    def make(rows):
        return px.fuse(lambda x: x[rows].flip(0))

    assert [make(T([k]))(ar(3)).item() for k in range(3)] == [0, 1, 2]


def test_recursion_and_inner_functions():
    @px.fuse
    def f(x, depth):
        def inner():
            return x[I][:, J]

        class Local:
            first = [1, 2][depth]

        return f(x, depth - 1) if depth else (inner, Local)

    inner, local = f(X, 1)
    assert_one_kernel(inner)
    assert (inner.__qualname__, local.__qualname__) == (
        f"{f.__qualname__}.<locals>.inner",
        f"{f.__qualname__}.<locals>.Local",
    )


class Base:
    def read(self, x):
        return x


class Derived(Base):
    __hidden = J

    def __init__(self):
        self.__rows = I

    @px.fuse
    def read(self, x):
        __local = super().read(x)
        return __local[self.__rows][:, self.__hidden]

    @px.fuse
    @staticmethod
    def static(x):
        return x[I][:, Derived.__hidden.long()][:]

    @px.fuse
    @classmethod
    def of_class(cls, x):
        return x[I][:, J]

    @px.fuse
    @property
    def value(self):
        return X[I][:, J]

    def plain(self, x):
        return x[self.__rows][:, J]


def test_methods_super_and_private_names():
    each = Derived()
    assert_one_kernel(lambda: each.read(X))
    assert_one_kernel(lambda: each.of_class(X))
    assert_one_kernel(lambda: each.value)
    assert_one_kernel(lambda: px.fuse(each.plain)(X))
    assert_one_kernel(lambda: each.static(X))


def test_a_class_has_all_its_methods_fused():
    @px.fuse
    @dataclasses.dataclass
    class Table:
        rows: torch.Tensor
        __class_getitem__ = classmethod(types.GenericAlias)

        def read(self, x):
            return x[self.rows][:, J]

    assert_one_kernel(lambda: Table(I).read(X))


def test_lambdas_that_share_a_line():
    first, second = px.fuse(lambda x: x[I][:, J]), px.fuse(lambda x: x[:, J][I] + 1)
    assert_one_kernel(lambda: first(X))
    assert_one_kernel(lambda: second(X), EXPECTED + 1)
    assert_one_kernel(lambda: px.fuse((lambda: lambda x: x[I][:, J])())(X))


def counting(function):
    @functools.wraps(function)
    def wrapper(*args):
        wrapper.calls += 1
        return function(*args) * 2

    wrapper.calls = 0
    return wrapper


def doubling(function):
    return lambda *args: function(*args) * 2


class Doubling:
    def __init__(self, function):
        self.function = function

    def __call__(self, x):
        return self.function(x) * 2


def test_stacked_decorators():
    @counting
    @px.fuse
    @counting
    @torch.no_grad()
    @doubling
    def f(x):
        return x[I][:, J]

    assert_one_kernel(lambda: f(X.clone().requires_grad_()), EXPECTED * 8)
    assert (f.calls, f.__wrapped__.calls) == (1, 1)
    assert not f(X.clone().requires_grad_()).requires_grad


def test_wrappers_that_are_objects():
    @px.fuse
    @Doubling
    def doubled(x):
        return x[I][:, J]

    @px.fuse
    @functools.lru_cache(maxsize=2)
    def cached(n):
        return X[I][:, J][:n]

    assert_one_kernel(lambda: doubled(X), EXPECTED * 2)
    assert_one_kernel(lambda: cached(3))
    assert cached(3) is cached(3)
    assert_one_kernel(px.fuse(functools.partial(lambda x, j: x[I][:, j], X, j=J)))


def test_comprehensions():
    def f(x, indices):
        rows = [row[j] for i in indices for row in x[i][:, :5] for j in (0, 1) if row[J % 5].sum() >= 0]
        return rows, list({k: x[i].flip(0) for k, i in enumerate(indices)}.values()), sum(x[i][0] for i in indices)

    check(f, X, [I, J % 4])


def test_generators_and_coroutines():
    @px.fuse
    def rows(x):
        yield x[I][:, (yield "columns?")]

    x = X.clone()
    steps = rows(x)
    assert next(steps) == "columns?"
    x.zero_()
    assert_same(steps.send(J), EXPECTED)

    @px.fuse
    async def later(x):
        return x[await asyncio.sleep(0, I)][:, J]

    assert inspect.isgeneratorfunction(rows) and inspect.iscoroutinefunction(later)
    coroutine = later(X)
    coroutine.send(None)
    with counted() as change, pytest.raises(StopIteration) as stop:
        coroutine.send(None)
    assert_same(stop.value.value, EXPECTED)
    assert change["launches"] == 1


def test_other_statements():
    def f(x, i, table):
        y: list[int] = x[i].flip(0)
        y[i % 3] += x[i]
        y[0], table[1] = table[0] = 5, 6
        del table[1]
        match x[i][0, 0].item():
            case 18.0 if (k := i[i % 3]) is not None:
                return y, table[0], x[k][:, k], f"{x[i][0, 0]=}", (i := i[:1])[i - 3]

    check(f, X, I, {})


def test_locals_shows_only_the_programs_names():
    def f(x, i):
        y = x[i]
        return sorted(locals()), dir(), sorted(vars()), eval("y")

    check(f, X, I, kernels=1)


def test_no_temporary_is_kept_alive():
    @px.fuse
    def f(make, references):
        result = make()[I][:, J]
        return result, references[0]()

    references = []

    def make():
        references.append(weakref.ref(x := X.clone()))
        return x

    assert f(make, references)[1] is None


class Recorder:
    """Logs all that is done to it."""

    def __init__(self, log):
        self.log = log

    def __getitem__(self, key):
        self.log.append(("get", repr(key)))
        return self

    def __setitem__(self, key, value):
        self.log.append(("set", repr(key), repr(value)))

    def __getattr__(self, name):
        self.log.append(("attribute", name))
        return lambda *args, **kwargs: self.log.append((name, repr(args), repr(kwargs))) or self

    def __repr__(self):
        return "recorder"


def test_receivers_that_are_not_tensors_see_the_same_calls_in_the_same_order():
    def f(i):
        log = []
        r = Recorder(log)

        def note(value):
            log.append(("argument", repr(value)))
            return value

        note(r)[note(1) : note(2), i][i, r.start() :].flip(note(0), dims=note(1)).gather(0, r[i]).view(*[1, 2]).T()
        r[i].roll(r[i][i], *iter([3]), **{"a": 1})
        note(r)[note(i), r[i]] = note(r)[i].flip(0)
        r[i] = r[i][i]
        return log

    check(f, I, kernels=0)


def test_containers_and_arrays():
    def f(items, table, array, k, i):
        lists = items[k], items[k][k - 1], items[::-1][k], "text"[k], table[k, k], table["a"][k], dict[k, k]
        return lists, array[i.numpy()][:, k].reshape(1, -1).repeat(2, 0).tolist(), collections.defaultdict(list)[k]

    check(f, [[1, 2], [3, 4]], {(1, 1): 2, "a": (5, 6)}, np.arange(12).reshape(4, 3), 1, I, kernels=0)
    check(lambda table, k: table[k][k], {}, 1)
    check(lambda items, i: items[i], [1, 2], T(1))


def test_a_chain_fuses_from_where_it_reaches_a_tensor():
    check(lambda layers, n, i, j: layers[n][1][i][:, j], [(None, X)], 0, I, J, kernels=1)
    check(lambda batch, i, j: batch["x"][i][:, j], {"x": X}, I, J, kernels=1)


def test_an_argument_with_an_effect_runs_after_the_steps_before_it():
    def spoil(*tensors):
        for tensor in tensors:
            tensor.zero_()
        return J

    class Sly:
        def __init__(self, x):
            self.x = x

        columns = property(lambda self: spoil(self.x))

        def __getattr__(self, name):
            return spoil(self.x)

        def __getitem__(self, key):
            return spoil(self.x)

        def __index__(self):
            return len(spoil(self.x))

        def size(self, dim):
            return len(spoil(self.x))

        __add__ = __radd__ = __getitem__
        __len__ = __index__

    for f in (
        lambda x, i: x[i][:, spoil(x, i)],
        lambda x, i: x[i][:, x.zero_().long()[0]],
        lambda x, i: x[i[:].flip(0), spoil(i)[:1]],
        lambda x, i: torch.gather(x[i], 1, spoil(x, i)[None]),
    ):
        check(f, X, I)
    for f in (
        lambda x, i, sly: x[i][:, sly.columns],
        lambda x, i, sly: x[i][:, sly.anything],
        lambda x, i, sly: x[i][:, sly[0]],
        lambda x, i, sly: x[i][:, sly + 1],
        lambda x, i, sly: x[i][:, i + sly],
        lambda x, i, sly: x[i][:, :sly],
        lambda x, i, sly: x[i].narrow(0, 0, len(sly)),
        lambda x, i, sly: x[i].narrow(0, 0, sly.size(0)),
    ):
        x, y = X.clone(), X.clone()
        assert_same(px.fuse(f)(x, I, Sly(x)), f(y, I, Sly(y)))


def test_a_name_that_a_step_rebinds_is_read_after_it():
    def f():
        position = 0

        class Moving:
            def __getitem__(self, key):
                nonlocal position
                position = 1
                return "ab"

        return Moving()[I][position]

    check(f)


def test_the_first_error_is_the_one_raised():
    check(lambda x, i, n: x[i][:, : 1 // n], X, T([9]), 0)
    check(lambda x, i, n: x[i][:, : 1 // n], X, T([1]), 0)
    check(lambda x, i, table: x[i][:, table["j"]], X, T([9]), {})
    check(lambda x, i, empty: x[i][:, empty.j], X, T([1]), types.SimpleNamespace())
    check(lambda x, i: x[i].view(7), X, T([9]))


def test_tracebacks_show_the_users_lines():
    @px.fuse
    def f(x, i, j):
        return (x[i]
                [:, j])  # fmt: skip

    with pytest.raises(IndexError) as caught:
        f(X, I, T([99]))
    frames = [frame for frame in traceback.extract_tb(caught.tb) if frame.name == "f"]
    assert {(frame.filename, frame.line) for frame in frames} == {(__file__, "return (x[i]")}
    assert traceback.extract_tb(caught.tb)[-1].filename == __file__
    assert caught.value.__context__ is None


def test_notebook_cells():
    cell = "import torch as th\nfrom torch import flip\nf = px.fuse(lambda x: flip(th.index_select(x, 0, i), [1]))\n"
    names = run_cell(cell, i=J % 4)
    names["i"] = I
    assert_one_kernel(lambda: names["f"](X), X[I].flip(1))
    names["flip"] = lambda x, dims: x
    assert_one_kernel(lambda: names["f"](X), X[I])


def test_postponed_annotations_stay_text():
    cell = "from __future__ import annotations\ndef f(x):\n    def g(a: Missing[i]): pass\n    return g, x[i]\n"
    assert px.fuse(run_cell(cell, i=I)["f"])(X)[0].__annotations__ == {"a": "Missing[i]"}


def test_type_parameters():
    cell = "class A[U]:\n    @px.fuse\n    def f[V](self, x: V):\n        type W = list[V]\n        return x[i], U, W\n"
    with counted() as change:
        _, outer, alias = run_cell(cell, i=I)["A"]().f(X)
    assert (outer.__name__, str(alias.__value__), change["launches"]) == ("U", "list[V]", 1)


@pytest.mark.skipif(sys.version_info < (3, 15), reason="the syntax of Python 3.15")
@pytest.mark.parametrize(
    "cell",
    [
        "def f(x, i):\n    part = t'{x[i]!r:>9}'.interpolations[0]\n    return part.value, part.expression",
        "def f(x, i):\n    return [*x[k] for k in [i]]",
        "def f(x, i):\n    return {**{'a': x[k]} for k in [i]}['a']",
        "lazy import torch\ndef f(x, i):\n    return torch.index_select(x, 0, i)[:, 1:]",
        "lazy from torch import float16\ndef f(x, i):\n    return x[i].to(float16)",
        "def f(x: Missing, i: Missing[0]) -> Missing:\n    y: Missing = x[i]\n    return y",
        "def f(x, i):\n    def g(a: Missing[i]) -> x[i]: return x[a]\n    return g(i)",
        "def f(x, i, keys=frozendict(a=1)):\n    return x[i][:, keys['a']:]",
        "def f[V = int](x: V, i):\n    try: return x[i]\n    except KeyError, TypeError: pass",
    ],
)
def test_the_newest_syntax(cell):
    fused = px.fuse(run_cell(cell)["f"])
    with counted() as change:
        actual = fused(X, I)
    assert_alike(actual, run_cell(cell)["f"](X, I))
    assert change["launches"] == 1


@pytest.mark.skipif(sys.version_info < (3, 14), reason="annotations are deferred from Python 3.14")
def test_annotations_stay_deferred():
    names = run_cell(
        "class M(torch.nn.Module):\n    def forward(self, x: Later) -> Later: return x[i]\n"
        "module = px.fuse(M())\n@px.fuse\ndef f(x: Later): return x[i]\nLater = int",
        i=I,
    )
    assert names["f"].__annotations__ == {"x": int}
    assert_same(names["module"](X), X[I])


def test_long_and_deeply_nested_chains():
    check(run_cell(f"f = lambda x, i: x{'[i]' * 100}")["f"], ar(3), T([1, 2, 0]), kernels=2)
    check(run_cell(f"f = lambda x, i: {'abs(' * 40}x{')[i]' * 40}")["f"], ar(3), T([1, 2, 0]), kernels=40)
    check(run_cell(f"f = lambda x, i: {'x[' * 12}i{']' * 12}")["f"], T([1, 2, 0]), T([1, 2]), kernels=1)


def test_without_source_the_error_names_view():
    for target in (eval("lambda x, i: x[i]"), len, torch.gather):
        with pytest.raises(OSError, match=r"source.*px\.view"):
            px.fuse(target)
    with pytest.raises(TypeError, match="not Tensor"):
        px.fuse(X)


def test_a_file_edited_since_its_import_is_refused(tmp_path):
    path = tmp_path / "edited.py"
    path.write_text("def f(x, i):\n    return x[i] + 1\n")
    spec = importlib.util.spec_from_file_location("edited", path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    path.write_text("def f(x, i):\n    return x[i] - 1\n")
    with pytest.raises(OSError, match="not the code that is running"):
        px.fuse(module.f)


class Picker(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.Parameter(X.clone())
        self.register_buffer("columns", J)

    def forward(self, rows):
        return self.table[rows][:, self.columns]


def _saved_and_loaded(model):
    torch.save(model, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


@pytest.mark.parametrize(
    "duplicate", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model)), _saved_and_loaded]
)
def test_a_fused_module_and_its_copies(duplicate):
    model = nn.Sequential(Picker(), nn.Identity())
    assert px.fuse(px.fuse(model)) is model
    assert type(model[0]) is Picker and list(model.state_dict()) == ["0.table", "0.columns"]
    assert list(inspect.signature(model[0].forward).parameters) == ["rows"]
    twin = duplicate(model)
    with torch.no_grad():
        twin[0].table += 1
        assert_one_kernel(lambda: twin(I), EXPECTED + 1)
        assert_one_kernel(lambda: model(I))
        with counted() as change:
            Picker()(I)
    assert change["launches"] == 0


@pytest.mark.parametrize("duplicate", [copy.copy, lambda model: model._replicate_for_data_parallel()])
def test_a_shallow_copy_of_a_fused_module_reads_its_own_attributes(duplicate):
    twin = duplicate(px.fuse(Picker()))
    vars(twin)["table"] = X + 1
    assert_one_kernel(lambda: twin(I), EXPECTED + 1)


def test_a_graph_module_may_be_edited_after_fuse():
    module = px.fuse(torch.fx.symbolic_trace(lambda x, i: x[i]))
    *_, output = module.graph.nodes
    with module.graph.inserting_before(output):
        output.args = (module.graph.call_method("neg", output.args),)
    module.recompile()
    assert module(torch.arange(3), torch.tensor([2, 1])).tolist() == [-2, -1]


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
@needs_torchscript
def test_torchscript_reads_a_fused_module_as_written():
    assert_same(torch.jit.script(px.fuse(Picker()))(I), EXPECTED)
