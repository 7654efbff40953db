"""FLOPs from the traces of real operators, against PyTorch's own counter."""

import json
import math

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stallmap.readers.kineto.operators.formulas import cost_of, formula_of
from stallmap.readers.kineto.operators.tensors import Call
from tests.efficiency.gpu import COPY, elementwise, profile_of, recorded, with_kernels
from tests.kineto.events import call, host, kernel

torch = pytest.importorskip("torch")
aten, functional = torch.ops.aten, torch.nn.functional
sizes = st.integers(1, 9)


def tensor(*dims, dtype=torch.float32):
    return torch.empty(dims, dtype=dtype, device="meta")


@pytest.fixture(scope="module")
def counted(tmp_path_factory):
    """Our count and PyTorch's for each step. Tensors without data have every operator of a GPU."""
    from torch.utils.flop_counter import FlopCounterMode

    folder = tmp_path_factory.mktemp("formulas")

    def count(steps):
        theirs, pending = [], iter(steps)
        for step in steps:
            with FlopCounterMode(display=False) as counter:
                step()
            theirs.append(counter.get_total_flops())
        work = profile_of(folder, recorded(folder, lambda: next(pending)(), len(steps))).table(
            "work"
        )
        return [work.filter(step=step)["flops"].sum() for step in range(len(steps))], theirs

    return count


def several(strategy):
    """One recording serves many examples."""
    return lambda test: settings(max_examples=4)(
        given(cases=st.lists(strategy, min_size=12, max_size=12))(test)
    )


@several(st.tuples(sizes, sizes, sizes, sizes))
def test_products(counted, cases):
    def step(b, m, k, n):
        fp8, scale = {"dtype": torch.float8_e4m3fn}, tensor()
        return lambda: (
            tensor(m, k) @ tensor(k, n),
            torch.addmm(tensor(n), tensor(m, k), tensor(k, n)),
            torch.bmm(tensor(b, m, k), tensor(b, k, n)),
            torch.baddbmm(tensor(b, m, n), tensor(b, m, k), tensor(b, k, n)),
            functional.linear(tensor(b, m, k), tensor(n, k), tensor(n)),
            aten._scaled_mm(
                tensor(m, 16 * k, **fp8), tensor(16 * n, 16 * k, **fp8).t(), scale, scale
            ),
        )

    ours, theirs = counted([step(*case) for case in cases])
    assert ours == theirs
    assert all(ours)


small = st.integers(1, 3)
axes = st.lists(
    st.tuples(st.integers(7, 12), small, small, st.integers(0, 2), small), min_size=1, max_size=3
)


@several(st.tuples(small, small, small, small, axes, st.booleans(), st.booleans(), st.booleans()))
def test_convolutions_and_their_gradients(counted, cases):
    steps, excess = [], []
    for batch, groups, inputs, outputs, sides, transposed, for_x, for_w in cases:
        side, size, stride, padding, dilation = map(list, zip(*sides, strict=True))
        x = tensor(batch, groups * inputs, *side)
        w = tensor(
            *((groups * inputs, outputs) if transposed else (groups * outputs, inputs)), *size
        )
        rest = (stride, padding, dilation, transposed, [step - 1 for step in stride], groups)
        y = aten.convolution(x, w, None, *rest)
        mask = [for_x, for_w, False]
        steps.append(lambda x=x, w=w, rest=rest: aten.convolution(x, w, None, *rest))
        steps.append(lambda a=(y, x, w, None, *rest, mask): aten.convolution_backward(*a))
        excess.append((groups - 1) * for_w)
    ours, theirs = counted(steps)
    assert ours[::2] == theirs[::2]
    # PyTorch counts a grouped weight's gradient once for each group.
    forward, backward = ours[::2], ours[1::2]
    assert [b + n * f for f, b, n in zip(forward, backward, excess, strict=True)] == theirs[1::2]


def attention(kind, q, k, v, causal):
    """The forward and the backward call, with their arguments placed by the operator's schema."""
    name, out = f"_scaled_dot_product_{kind}_attention", tensor(*q.shape[:3], v.shape[3])
    given = {"query": q, "key": k, "value": v, "is_causal": causal, "attn_bias": None}
    given |= {
        "grad_out": out,
        "grad_out_": out,
        "out": out,
        "grad_input_mask": [True] * 3 + [False],
    }
    usual = {"Tensor": tensor(1), "float": 0.0, "int": 1, "bool": False}

    def run(operator):
        own = [a for a in operator.default._schema.arguments if not a.kwarg_only]
        values = [given[a.name] if a.name in given else usual[str(a.type)] for a in own]
        return lambda: operator(*values)

    return run(getattr(aten, name)), run(getattr(aten, f"{name}_backward"))


@several(
    st.tuples(
        st.sampled_from(["flash", "efficient", "cudnn"]),
        small,
        small,
        small,
        small,
        small,
        small,
        st.booleans(),
    )
)
def test_attention(counted, cases):
    steps, halves = [], []
    for kind, batch, heads, queries, keys, depth, values, causal in cases:
        q, k = (
            tensor(batch, heads, 4 * queries, 8 * depth),
            tensor(batch, heads, 4 * keys, 8 * depth),
        )
        v = tensor(batch, heads, 4 * keys, 8 * (depth if kind == "flash" else values))
        steps += attention(kind, q, k, v, causal)
        halves += [1 + (causal and queries == keys)] * 2
    ours, theirs = counted(steps)
    # PyTorch ignores the causal mask.
    assert [flops * n for flops, n in zip(ours, halves, strict=True)] == theirs
    assert all(ours)


def test_memory_bound_operators_move_each_tensor_once(tmp_path):
    x, row = torch.ones(6, 8), torch.ones(8)
    steps = [
        (lambda: x + row, 4 * (48 + 8 + 48)),
        (lambda: x * row.expand(6, 8), 4 * (48 + 8 + 48)),
        (lambda: x.to(torch.bfloat16), 48 * (4 + 2)),
        (lambda: x > row, 4 * (48 + 8) + 48),
        (lambda: x.sum(0), 4 * (48 + 8)),
        (lambda: x.softmax(1), 2 * 4 * 48),
        (lambda: functional.layer_norm(x, [8]), 2 * 4 * 48),
    ]
    pending = (step for step, _ in steps)
    names = ["add", "mul", "copy_", "gt", "sum", "_softmax", "native_layer_norm"]
    events = recorded(tmp_path, lambda: next(pending)(), len(steps))
    events = with_kernels(events, {f"aten::{name}": elementwise(name) for name in names})
    work = profile_of(tmp_path, events).table("work").sort("step")
    assert work.select("name", "bytes").rows() == [
        (f"aten::{name}", moved) for name, (_, moved) in zip(names, steps, strict=True)
    ]


def test_autocast_counts_once_in_the_type_that_ran(tmp_path):
    x = torch.ones(16, 16)
    with torch.autocast("cpu", torch.bfloat16):
        events = recorded(tmp_path, lambda: torch.mm(x, x))
    work = profile_of(tmp_path, with_kernels(events, {"aten::copy_": COPY}, 7)).table("work")
    assert work.select("name", "precision", "flops", "device_ns").rows() == [
        ("aten::mm", "bf16", 2 * 16**3, 14_000)
    ]


def test_an_upload_is_not_judged_by_the_devices_memory(tmp_path):
    shapes = {"Input Dims": [[1024], [1024]], "Input type": ["float", "float"]}
    upload = kernel("Memcpy HtoD (Pinned -> Device)", 9, 50, 1, "gpu_memcpy")
    events = [host("aten::copy_", 1, 8, **shapes), call(2, 1), upload]
    assert profile_of(tmp_path, events).table("work").is_empty()


def test_a_convolution_of_2021_takes_its_result_from_the_backward_pass(tmp_path):
    x, w, y = [2, 3, 9, 9], [4, 3, 3, 3], [2, 4, 4, 4]

    def old(name, ts, dur, *dims, number=7):
        args = {"Input Dims": dims, "Input type": ["float"] * len(dims), "Sequence number": number}
        return host(name, ts, dur, "Operator", **args)

    events = [
        old("aten::convolution", 1, 5, x, w),
        old("aten::convolution", 7, 2, x, w, number=8),
        old("CudnnConvolutionBackward", 10, 9, y),
        old("aten::cudnn_convolution_backward", 11, 7, x, y, w),
        old("aten::cudnn_convolution_backward_weight", 12, 2),
    ]
    flops = 2 * math.prod(y) * 27
    assert profile_of(tmp_path, events).table("work")["flops"].to_list() == [flops, None, flops]


junk = st.recursive(
    st.integers(-2, 2**70) | st.sampled_from(["float", "[0]", "True", ""]), st.lists, max_leaves=9
)


@given(
    st.sampled_from(["aten::convolution", "aten::addmm", "aten::sum", "aten::add", "triton_x"]),
    junk,
    junk,
)
def test_arguments_that_do_not_fit_are_unknown(name, dims, values):
    assert formula_of(name)
    texts = (json.dumps(own).encode() for own in (dims, ["float"] * 9, dims, values))
    cost = cost_of(Call(name, *texts))
    assert cost is None or isinstance(cost.flops, int | None)


def test_counts_beyond_64_bits_are_unknown(tmp_path):
    shapes = {"Input Dims": [[2**40, 2**40]] * 2, "Input type": ["float"] * 2}
    work = profile_of(tmp_path, [host("aten::mm", 1, 8, **shapes)]).table("work")
    assert work.select(pl.col("name", "flops")).rows() == [("aten::mm", None)]
