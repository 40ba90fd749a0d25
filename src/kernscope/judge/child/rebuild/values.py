"""What a schema cannot say: which values a tensor may hold."""

import math
import re
from collections.abc import Callable
from typing import NamedTuple

import torch

from kernscope.formats.problem_files import literal
from kernscope.judge.child.rebuild.call import Call
from kernscope.model.sketch import LIVE, Operand, Unbuildable

_STRUCTURED = re.compile(
    r".*(ind(ex|ices)|idx|offs|len(gth)?s|seq|size|count|workspace|reserve|pivots|repeats|perm).*",
    re.IGNORECASE,
)


class Fill(NamedTuple):
    """`draw` makes independent values, given {size} and {dtype}. `whole` makes the entire tensor.

    `said` is for the list of assumptions. `sources` are the arguments that it is worked out from,
    which must then not be varied on their own.
    """

    draw: str = ""
    whole: str = ""
    said: str = ""
    domain: str = ""
    sources: tuple[str, ...] = ()


Rule = Callable[[Call, Operand], Fill]

_NORMAL = "torch.randn({size}, dtype={dtype})"
_FLAGS = Fill("(torch.rand({size}) < 0.5)", said="is true at random in half of its places")


def fill_for(call: Call, argument: str, operand: Operand) -> Fill:
    dtype = getattr(torch, operand.dtype)
    inexact = dtype.is_floating_point or dtype.is_complex
    if operand.size and call.op.namespace == "aten":
        for pattern, rule in (_OF_FLOATS if inexact else _OF_INTEGERS).items():
            if re.fullmatch(pattern, f"{call.name}:{argument}"):
                return rule(call, operand)
    if inexact:
        return Fill(_NORMAL)
    if dtype == torch.bool:
        return _FLAGS
    if call.op.namespace != "aten":
        said = "is 0 or 1; if it holds indices or lengths, capture the operator from a live run"
        return _between(0, 2)._replace(said=said)
    if operand.size and _STRUCTURED.fullmatch(argument) and not call.captured:
        raise Unbuildable(f"valid values of its `{argument}` do not follow from shapes", LIVE)
    return _between(1, 10)


def _between(low: int, high: int) -> Fill:
    draw = f"torch.randint({low}, {max(high, low + 1)}, {{size}}, dtype={{dtype}})"
    return Fill(draw, said=f"is uniform from {low} to {max(high - 1, low)}")


def _uniform(low: float, high: float, domain: str = "") -> Rule:
    draw = f"torch.empty({{size}}, dtype={{dtype}}).uniform_({low}, {high})"
    return lambda *_: Fill(draw, said=f"is uniform from {low} to {high}", domain=domain)


def _constant(value: int) -> Rule:
    draw = f"torch.full({{size}}, {value}, dtype={{dtype}})"
    return lambda *_: Fill(draw, said=f"is {value}", domain='"own"')


def _reach(call: Call) -> float:
    """The size of the largest finite number among the arguments."""
    numbers = (abs(each) for each in call.values.values() if type(each) in (int, float))
    return max(filter(math.isfinite, numbers), default=0)


def _across_bounds(call: Call, _: Operand) -> Fill:
    """Or a kernel that ignores a far bound would pass."""
    reach = min(_reach(call), torch.finfo(torch.float32).max)
    if reach <= 1:
        return Fill(_NORMAL)
    scale = f"torch.where(torch.rand({{size}}) < 0.25, {float(reach)}, 1.0)"
    said = f"is {reach:g} times as large in a quarter of its places"
    return Fill(f"({_NORMAL} * {scale}).to({{dtype}})", said=said)


def _partly(*values: object) -> Fill:
    texts = list(map(literal, values))
    swaps = "".join(f".masked_fill(torch.rand({{size}}) < 0.2, {text})" for text in texts)
    return Fill(_NORMAL + swaps, said=f"is {' or '.join(map(str, values))} in some places")


def _often_equal(call: Call, operand: Operand) -> Fill:
    other, most = call.values.get("other"), torch.finfo(getattr(torch, operand.dtype)).max
    fits = isinstance(other, int | float) and not most < abs(other) < math.inf
    return _partly(other if fits else 0)


def _any_size(call: Call, operand: Operand) -> Fill:
    """Integers that are only computed with, and so can have both signs and any number of bits."""
    if operand.dtype == "bool":
        return _FLAGS
    kind = torch.iinfo(getattr(torch, operand.dtype))
    bits = min(max(int(_reach(call)).bit_length() + 2, 15), kind.max.bit_length(), 62)
    low, high = max(-(2**bits), kind.min), 2**bits
    draw = f"torch.randint({low}, {high}, {{size}}) >> torch.randint({bits}, {{size}})"
    return Fill(f"({draw}).to({{dtype}})", said=f"is of any size from {low} to {high - 1}")


def _derived(call: Call, text: str, *sources: str) -> Fill:
    said = f"is worked out from {' and '.join(map(call.variable, sources))}"
    return Fill(whole=text, said=said, domain='"own"', sources=sources)


def _along(call: Call) -> int:
    """The length of the axis that an index runs along."""
    return int((call.values["self"].shape or (1,))[call.values["dim"]])


def _distinct(call: Call, index: Operand) -> Fill:
    """Where two values go to one place, either may win."""
    axis = call.values["dim"] if len(index.shape) > 1 else 0
    shape = list(index.shape or (1,))
    length, shape[axis] = shape[axis], _along(call)
    if length > shape[axis]:
        raise Unbuildable("it writes several values to one place, of which any may win", LIVE)
    text = f"torch.rand({tuple(shape)}).argsort({axis}).narrow({axis}, 0, {length})"
    return Fill(whole=text, said="is random, without repeats")


def _classes(call: Call, _: Operand) -> Fill:
    shape = call.values["self"].shape
    return _between(0, shape[len(shape) > 1])


def _bags(call: Call, offsets: Operand) -> Fill:
    bags = max(offsets.size - bool(call.values.get("include_last_offset")), 1)
    text = f"torch.arange({offsets.size}) * {call.values['indices'].size} // {bags}"
    return Fill(whole=text, said="gives bags of equal size")


def _groups(call: Call, ends: Operand) -> Fill:
    left, right = call.values["self"].shape, call.values["mat2"].shape
    total = right[-1] if len(left) == 3 else left[0] if len(right) == 3 else left[1]
    text = f"torch.arange(1, {ends.size + 1}) * {total // 16} // {ends.size} * 16"
    last = f"torch.cat([({text})[:-1], torch.tensor([{total}])])"
    return Fill(whole=last, said="gives groups of about equal size")


def _pooled(call: Call, indices: Operand) -> Fill:
    name = call.name.removesuffix("_backward")
    if name.startswith("adaptive"):
        rest = [literal(list(indices.shape[-int(name[-2]) :]))]
    else:
        rest = list(map(call.text, ("kernel_size", "stride", "padding", "dilation", "ceil_mode")))
    return _derived(call, f"torch.ops.aten.{name}(input, {', '.join(rest)})[1]", "self")


def _total_weight(call: Call, _: Operand) -> Fill:
    if call.values["weight"] is None:
        return _derived(call, "torch.tensor(target.numel())", "target")
    return _derived(call, "weight[target].sum()", "target", "weight")


def _rows(call: Call) -> str:
    """The input of a norm, with a row for each of its statistics."""
    if "batch_norm" in call.name:
        return "input.double().transpose(0, 1).flatten(1)"
    return f"input.double().reshape({call.values['rstd'].size}, -1)"


def _mean(call: Call, _: Operand) -> Fill:
    return _derived(call, f"{_rows(call)}.mean(1)", "input")


def _inverse_deviation(call: Call, _: Operand) -> Fill:
    spread = "square().mean(1)" if "rms" in call.name else "var(1, correction=0)"
    eps = literal(call.values.get("eps", 1e-5))
    return _derived(call, f"({_rows(call)}.{spread} + {eps}).rsqrt()", "input")


def _softmax(call: Call, output: Operand) -> Fill:
    function = "log_softmax" if "log" in call.name else "softmax"
    text = f"torch.randn({output.shape}).{function}({call.text('dim')})"
    return Fill(whole=text, said=f"is the {function} of random values", domain='"own"')


def _near_other(call: Call, operand: Operand) -> Fill:
    """So that a comparison with a number goes both ways."""
    other = call.values["other"]
    if operand.dtype not in ("int32", "int64") or type(other) is not int or abs(other) > 2**30:
        return _between(0, 2)
    return _between(other - 2, other + 3)


def _either_way(call: Call, operand: Operand) -> Fill:
    """So that half of the results of `all` or `any` are true."""
    terms = _along(call) if type(call.values.get("dim")) is int else operand.size
    share = f"0.5 ** (1 / {terms})"
    draw = f"(torch.rand({{size}}) {'<' if call.name == 'all' else '>='} {share}).to({{dtype}})"
    return Fill(draw, said=f"is nearly all {str(call.name == 'all').lower()}")


def _sorted(_: Call, operand: Operand) -> Fill:
    text = f"(torch.randn({operand.shape}) * 3).sort().values"
    return Fill(whole=text, said="is sorted", domain='"own"')


def _definite(_: Call, matrix: Operand) -> Fill:
    size, root = matrix.shape[-1], f"torch.randn({matrix.shape})"
    text = f"(lambda root: root @ root.mT / {size} + torch.eye({size}))({root})"
    return Fill(whole=text, said="is positive definite", domain='"own"')


_POSITIVE = _uniform(0.5, 1.5)
# Keyed by the operator, a colon and the argument. The first match wins.
_OF_FLOATS: dict[str, Rule] = {
    r".*norm_backward:(save_)?mean": _mean,
    r".*norm_backward:(save_invstd|save_var|rstd)": _inverse_deviation,
    r"_(log_)?softmax_backward_data:output": _softmax,
    r"nll_loss(2d)?_backward:total_weight": _total_weight,
    r"(nll_loss.*|cross_entropy_loss):weight": _POSITIVE,
    r".*:(running_var|(max_)?exp_avg_sqs|state_sums|scale(_a|_b|_result)|grad_scale|inv_scale)": (
        _POSITIVE
    ),
    r".*:state_steps": _constant(10),
    r".*:found_inf": _constant(0),
    r"_fused_.*:lr": _uniform(0.001, 0.002, '"own"'),
    r"(log|log2|log10|log1p|r?sqrt|reciprocal|lgamma|digamma|pow):self": _POSITIVE,
    r"(div|true_divide|floor_divide|remainder|fmod|xlogy):other|addcdiv:tensor2": _POSITIVE,
    r"(clamp(_min|_max)?|clip|hardtanh|threshold|softplus|(hard|soft)shrink)(_backward)?:self"
    r"|(lt|le|gt|ge):self": _across_bounds,
    r"(eq|ne|logical_.*):(self|other)": _often_equal,
    r"(nan_to_num|is(nan|finite|(pos|neg)?inf)):self": lambda *_: _partly(
        math.nan, math.inf, -math.inf
    ),
    r"nan(sum|mean):self": lambda *_: _partly(math.nan),
    r"acosh:self": _uniform(1.5, 3),
    r"(acos|asin|atanh|erfinv):self|tanh_backward:output": _uniform(-0.9, 0.9, "(-1, 1)"),
    r"(logit.*|binary_cross_entropy(_backward)?):self|sigmoid_backward:output": _uniform(
        0.05, 0.95, "(0, 1)"
    ),
    r"(binary_cross_entropy.*|kl_div|cross_entropy_loss):target": _uniform(0, 1, "(0, 1)"),
    r"grid_sampler.*:grid": _uniform(-1, 1),
    r"searchsorted:sorted_sequence|bucketize:boundaries": _sorted,
    r"(linalg_)?cholesky(_ex)?:self|_?linalg_(inv|solve)(_ex)?:A": _definite,
}
_OF_INTEGERS: dict[str, Rule] = {
    r"_?embedding(_bag(_forward_only)?)?:indices": lambda call, _: _between(
        0, call.values["weight"].shape[0]
    ),
    r"embedding(_dense)?_backward:indices": lambda call, _: _between(0, call.values["num_weights"]),
    r"_?embedding_bag(_forward_only)?:offsets": _bags,
    r"(index_(select|add|reduce|fill)|gather(_backward)?|scatter_(add|reduce)):index": (
        lambda call, _: _between(0, _along(call))
    ),
    r"index_select_backward:index": lambda call, _: _between(
        0, call.values["self_sizes"][call.values["dim"]]
    ),
    r"value_selecting_reduction_backward:indices": lambda call, _: _between(
        0, call.values["sizes"][call.values["dim"]]
    ),
    r"(scatter|index_copy):index": _distinct,
    r"(eq|ne|lt|le|gt|ge):self": _near_other,
    r"(all|any):self": _either_way,
    r"logical_.*:(self|other)": lambda *_: _between(0, 2),
    r"(abs|neg|sign|relu|clamp(_min|_max)?|clip|remainder|fmod|div|floor_divide|a?(max|min)|sum"
    r"|cumsum|clone|contiguous|to|_to_copy|bitwise_(not|.*_shift)|__i?[lr]shift__):self"
    r"|(add|r?sub|mul|maximum|minimum|where|(bitwise_|__i?)(and|x?or)_*):(self|other)"
    r"|copy:src|(cat|stack):tensors": _any_size,
    r"take:index": lambda call, _: _between(0, call.values["self"].size),
    r"(nll_loss.*|cross_entropy_loss|multi_margin_loss.*):target": _classes,
    r"one_hot:self": lambda call, _: _between(0, max(call.values["num_classes"], 2)),
    r"(max_pool\dd_with_indices|adaptive_max_pool\dd)_backward:indices": _pooled,
    r"(_scaled)?_grouped_mm:offs": _groups,
    r"searchsorted:sorted_sequence|bucketize:boundaries": _sorted,
    r".*attention.*:(attn_)?mask": lambda *_: Fill(
        "(torch.rand({size}) < 0.9)", said="is true at random in nine tenths of its places"
    ),
    r"native_dropout_backward:mask": lambda call, _: Fill(
        f"(torch.rand({{size}}) < {literal(1 / max(call.values['scale'], 1))})", said="is random"
    ),
}
