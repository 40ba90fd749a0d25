"""Operators that only one vendor's library has, as those that every build of torch has."""

import re
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from msgspec import structs

from kernscope.formats import problem_files
from kernscope.judge.child.rebuild.call import NO_DROPOUT, Call, default_of
from kernscope.model.sketch import LIVE, Operand, Unbuildable

_ATTENTION = "scaled_dot_product_attention"
# The arguments that make an attention more than the portable one can do.
_BEYOND_ATTENTION = re.compile(
    r"cum?_seq.*|seqused_k|seqlen_k|alibi_slopes|block_table|window_size.*|._descale"
)
_LOWER_RIGHT = 2


class _Renaming(NamedTuple):
    """`renamed` gives the vendor's name for an argument, and `fixed` those that it lacks."""

    op: str
    renamed: dict[str, str]
    fixed: dict[str, Any]


def portable(call: Call) -> Call:
    """The call itself, if it has no other form."""
    for pattern, rewrite in _REWRITES.items():
        if re.fullmatch(pattern, call.name) and not call.op._schema.is_mutable:
            return rewrite(call)
    return call


def _renamed(call: Call, how: _Renaming) -> Call:
    op = getattr(torch.ops.aten, how.op).default
    known = how.fixed | call.values | {new: call.values[old] for new, old in how.renamed.items()}
    values = {each.name: known.get(each.name, default_of(each)) for each in op._schema.arguments}
    return structs.replace(call, op=op, values=values, stand_in=op._schema.name)


def _convolution(call: Call) -> Call:
    axes = len(call.values["weight"].shape) - 2
    channels = call.values["self"].shape[1] if "conv_depthwise" in call.name else 1
    fixed = {"transposed": "transpose" in call.name, "groups": channels}
    fixed |= {"output_padding": [0] * axes, "dilation": [1] * axes}
    return _renamed(call, _Renaming("convolution", {"input": "self"}, fixed))


def _batch_norm(call: Call) -> Call:
    renamed = {"momentum": "exponential_average_factor", "eps": "epsilon"}
    return _renamed(call, _Renaming("native_batch_norm", renamed, {}))


def _batch_norm_backward(call: Call) -> Call:
    """What these call the variance is the reciprocal of the deviation."""
    renamed = {"grad_out": "grad_output", "save_invstd": "save_var", "eps": "epsilon"}
    fixed = {"train": True, "output_mask": [True] * 3}
    return _renamed(call, _Renaming("native_batch_norm_backward", renamed, fixed))


def _attention(call: Call) -> Call:
    given = call.values
    beyond = [n for n, v in given.items() if _BEYOND_ATTENTION.fullmatch(n) and _is_in_use(v)]
    if beyond and call.captured:
        return call
    if beyond or len(given["query"].shape) != 4:
        raise Unbuildable("it has packed sequences, a window or other extras", LIVE)
    gradient = next((name for name in given if name.startswith("grad_out")), None)
    mask = next((n for n in ("attn_mask", "attn_bias", "bias") if _is_in_use(given.get(n))), None)
    names = {"grad_out": gradient, "query": "query", "key": "key", "value": "value", "mask": mask}
    values = {new: given[old] for new, old in names.items() if old}
    # FlashAttention and xFormers put the heads after the sequence.
    swapped = call.name.startswith(("_flash", "_efficient"))
    heads, length = (2, 1) if swapped else (1, 2)
    queries, keys = (values[name].shape[length] for name in ("query", "key"))
    keywords = {"attn_mask": "mask"} if mask else {}
    kind = given.get("custom_mask_type")
    body = []
    if given.get("is_causal") or kind:
        lower_right = kind == _LOWER_RIGHT or ("flash" in call.name and "cpu" not in call.name)
        shift = (keys - queries) * lower_right
        if shift < keys - 1 and (shift or mask):
            ones = f"torch.ones({queries}, {keys}, dtype=torch.bool, device=query.device)"
            body.append(f"seen = {ones}.tril({shift})")
            keywords["attn_mask"] = 'mask.masked_fill(~seen, float("-inf"))' if mask else "seen"
        elif not shift:
            keywords["is_causal"] = "True"
    if given.get("scale") is not None:
        keywords["scale"] = problem_files.literal(given["scale"])
    if values["query"].shape[heads] != values["key"].shape[heads]:
        keywords["enable_gqa"] = "True"
    turned = ".transpose(1, 2)" * swapped
    arguments = [name + turned for name in ("query", "key", "value")]
    function = f"torch.nn.functional.{_ATTENTION}"
    result = problem_files.call(function, arguments, keywords, depth=3) + turned
    if gradient:
        body += [
            "query, key, value = (each.detach().requires_grad_() for each in (query, key, value))",
            "with torch.enable_grad():",
            *(f"    {line}" for line in f"out = {result}".splitlines()),
            "return torch.autograd.grad(out, (query, key, value), grad_out)",
        ]
    else:
        body.append(f"return {result}")
    how = "forward and backward" if gradient else "which returns no logsumexp"
    return structs.replace(
        call,
        op=getattr(torch.ops.aten, _ATTENTION).default,
        values=values,
        body=body,
        stand_in=f"aten::{_ATTENTION}, {how}",
        assumptions=call.assumptions + [NO_DROPOUT] * bool(given.get("dropout_p")),
    )


def _is_in_use(value: Any) -> bool:
    """A window of -1 is none."""
    return value.size > 0 if isinstance(value, Operand) else value is not None and value != -1


_REWRITES: dict[str, Callable[[Call], Call]] = {
    r"(cudnn|miopen|mkldnn)_(depthwise_)?convolution(_transpose)?": _convolution,
    r"_?conv_depthwise\dd": _convolution,
    r"(cudnn|miopen)_batch_norm": _batch_norm,
    r"(cudnn|miopen)_batch_norm_backward": _batch_norm_backward,
    r"_(flash|efficient|cudnn)_attention_(for|back)ward": _attention,
    r"_scaled_dot_product_(flash|efficient|cudnn)_attention(_for_cpu)?(_backward)?": _attention,
}
