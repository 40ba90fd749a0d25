"""A call as the parts of a problem file."""

import re
from typing import Any

import torch

from kernscope.analysis import costs
from kernscope.formats import problem_files
from kernscope.judge.child.rebuild.call import NO_DROPOUT, Call, default_of, source_of, table_name
from kernscope.judge.child.rebuild.values import Fill, fill_for
from kernscope.model.sketch import Code, Operand, Sketch, Unbuildable, dense_strides, operands_in
from kernscope.model.work import PRODUCTS

_INDEPENDENT = "its result depends on no tensor's values"
_NO_WORK = "extract the operator that uses its result"
# They make a view where they can. One that is worth extracting has copied.
_MAY_COPY = re.compile(r"to|contiguous|reshape|flatten|type_as")
_WITHOUT_INPUT = re.compile(
    r"fill|zero|resize(_as)?|set|_?assert.*|record_stream|_unsafe_view|_linalg_check_errors"
    r"|(empty|zeros|ones|full)_like|new_(empty.*|zeros|ones|full)|is_.*"
    r"|empty(_strided)?|zeros|ones|full|scalar_tensor|arange|linspace|eye"
    r"|cudnn_is_acceptable|result_type|_has_.*|_fused_sdp_choice|_use_cudnn.*"
)
_READS_BACK = re.compile(r"item|_local_scalar_dense|is_nonzero")
# The results after these are scratch memory, or differ from one back end to the next.
_RESULTS = {
    r"_?embedding_bag(_forward_only)?|.*attention_forward|_scaled_dot_product_.*_math": "[0]",
    r"_batch_norm_(impl_index|with_update)|mkldnn_rnn_layer|(_cudnn|miopen)_rnn": "[:3]",
    r"log_sigmoid_forward|_ctc_loss|_cudnn_ctc_loss": "[0]",
}
_DROPOUT = '''\
def compare_outputs(actual, expected, inputs):
    """Any mask will do that keeps about the right share."""
    result, kept = {unpacked}
    share = kept[inputs[0] != 0].double().mean().item()
    spread = 6 * ({p} * (1 - {p}) / kept.numel()) ** 0.5 + 1 / kept.numel()
    assert abs(share - (1 - {p})) <= spread, f"it keeps {{share:.1%}} of the elements"
    wanted, kind = inputs[0].double() * kept / (1 - {p}), torch.finfo(result.dtype)
    torch.testing.assert_close(result.double(), wanted, rtol=4 * kind.eps, atol=kind.tiny)'''
_SIXTEEN_BITS = ("bfloat16", "float16")
_SLOW_ON_A_CPU = 1e9


def sketch_of(call: Call, flops: float) -> Sketch:
    declarations = _refuse_or_declare(call)
    _make_empty_outputs(call)
    given = {name: value for name, value in call.values.items() if any(operands_in(value))}
    fills = {
        name: [fill_for(call, name, each) for each in operands_in(value)]
        for name, value in given.items()
    }
    order = sorted(given, key=lambda name: bool(fills[name][0].sources))
    if not call.captured:
        said = ((call.variable(name), fills[name][0].said) for name in given)
        call.assumptions += [f"{name} {words}" for name, words in said if words]
    domains = {name: own[0].domain for name, own in fills.items() if own[0].domain}
    domains |= {name: '"own"' for own in fills.values() for name in own[0].sources}
    if domains:
        items = [f'"{call.variable(name)}": {domain}' for name, domain in domains.items()]
        declarations.insert(0, problem_files.listed("input_domain = {", items, "}", depth=0))
    widening = _widening(call, given, flops)
    notes = ["on a CPU it computes in float32, and rounds the result"] * bool(widening)
    notes += problem_files.spoilt({call.variable(name): value for name, value in given.items()})
    if any(each.on_host and each.shape for each in call.operands):
        notes.append("a tensor that was on the host is copied back there in each call")
    return Sketch(
        operator=call.operator,
        operands=call.operands,
        parameters=list(map(call.variable, given)),
        inputs={call.variable(n): _made(call, given[n], fills[n]) for n in order},
        body=widening + (call.body or _body(call)),
        declarations=declarations,
        stand_in=call.stand_in,
        assumptions=call.assumptions,
        notes=notes,
    )


def refuse_by_name(operator: str) -> None:
    """Before its arguments are read, since none would make it worth a problem."""
    name = table_name(operator)
    if _READS_BACK.fullmatch(name):
        reason = "it reads one number back, and so waits for the work before it"
        raise Unbuildable(reason, "read numbers back less often")
    if _WITHOUT_INPUT.fullmatch(name):
        raise Unbuildable(_INDEPENDENT, _NO_WORK)


def _refuse_or_declare(call: Call) -> list[str]:
    """Raises for a call whose result nothing could check. A dropout gets a check of its own."""
    if not any(each.size for each in call.operands):
        raise Unbuildable(_INDEPENDENT, _NO_WORK)
    in_place_view = torch.Tag.inplace_view in call.op.tags
    if (call.op.is_view or in_place_view) and not _MAY_COPY.fullmatch(call.name):
        raise Unbuildable("it only makes a view", _NO_WORK)
    values = call.values
    if "attention" in call.name and values.get("dropout_p"):
        values["dropout_p"] = 0.0
        call.assumptions.append(NO_DROPOUT)
    rates = [values[name] for name in ("dropout_p", "dropout") if name in values]
    rates += [values["p"]] if "dropout" in call.name and "p" in values else []
    resting = values.get("train", values.get("training")) is False or (rates and not any(rates))
    if call.body or resting or torch.Tag.nondeterministic_seeded not in call.op.tags:
        return []
    if call.op._schema.name in ("aten::native_dropout", "aten::dropout") and values["p"] < 1:
        unpacked = "actual" if "native" in call.name else "actual, actual != 0"
        return [_DROPOUT.format(unpacked=unpacked, p=call.text("p"))]
    remedy = "write a problem file whose compare_outputs tests the distribution"
    raise Unbuildable("its result is random", remedy)


def _make_empty_outputs(call: Call) -> None:
    """The operator resizes these, which it could not do to an input of the problem."""
    source = next(n for n, v in call.values.items() if any(e.size for e in operands_in(v)))
    like = call.variable(source) + "[0]" * isinstance(call.values[source], list)
    for formal in call.op._schema.arguments:
        value = call.values.get(formal.name)
        if formal.is_out and isinstance(value, Operand) and not value.size:
            call.values[formal.name] = Code(f"{like}.new_empty(0, dtype=torch.{value.dtype})")


def _body(call: Call) -> list[str]:
    schema = call.op._schema
    by_position = [
        place
        for place, each in enumerate(schema.arguments)
        if not each.kwarg_only
        and (call.variable(each.name) != each.name or any(operands_in(call.values[each.name])))
    ]
    count = max(by_position, default=-1) + 1
    keywords = {
        each.name: call.text(each.name)
        for each in schema.arguments[count:]
        if not (each.has_default_value() and call.values[each.name] is default_of(each) is None)
    }
    positional = [call.text(each.name) for each in schema.arguments[:count]]
    text = problem_files.call(source_of(call.op), positional, keywords)
    if schema.returns:
        kept = (part for pattern, part in _RESULTS.items() if re.fullmatch(pattern, call.name))
        return [f"return {text}{next(kept, '')}"]
    written = [
        call.variable(each.name)
        for each in schema.arguments
        if each.alias_info and each.alias_info.is_write and any(operands_in(call.values[each.name]))
    ]
    if not written:
        raise Unbuildable("it returns nothing, and declares no argument as written", _NO_WORK)
    return [text, f"return {', '.join(written)}"]


def _widening(call: Call, given: dict[str, Any], flops: float) -> list[str]:
    """Lets a CPU check what an accelerator did in 16 bits, where it would be slow or refuse."""
    types = {each.dtype for each in call.operands}
    narrow = [name for name, v in given.items() if getattr(v, "dtype", "") in _SIXTEEN_BITS]
    category = costs.category_of_operator(call.op._schema.name)
    heavy = category in PRODUCTS and flops >= _SLOW_ON_A_CPU
    mixed = call.name.endswith("norm_backward") and "float32" in types
    typed = any(isinstance(value, Code) for value in call.values.values())
    plain = call.op.namespace == "aten" and not (call.op._schema.is_mutable or typed)
    if not (
        call.accelerated and plain and narrow and (mixed or (heavy and len(types - {"bool"}) == 1))
    ):
        return []
    first, dtype = call.variable(narrow[0]), f"torch.{given[narrow[0]].dtype}"
    arguments = [call.variable(name) + ".float()" * (name in narrow) for name in given]
    wide = problem_files.call("self.forward", arguments, {}, depth=3)
    if "backward" in call.operator:
        lines = [f"wide = {wide}", f"return [t if t is None else t.to({dtype}) for t in wide]"]
    elif len(call.op._schema.returns) == 1:
        lines = [f"return {wide}.to({dtype})"]
    else:
        return []
    why = "few CPUs are quick at 16 bits" if heavy else "a CPU takes no mix of types here"
    head = f"if {first}.is_cpu and {first}.dtype == {dtype}:  # {why}"
    return [head, *(f"    {line}" for text in lines for line in text.splitlines())]


def _made(call: Call, value: Any, fills: list[Fill]) -> str:
    left = iter(fills)

    def text(item: Any) -> str:
        if isinstance(item, list):
            return problem_files.listed("[", list(map(text, item)), "]", depth=3)
        if not isinstance(item, Operand):
            return problem_files.literal(item)
        return problem_files.saved_tensor(item) if call.captured else _drawn(item, next(left))

    return text(value)


def _drawn(operand: Operand, fill: Fill) -> str:
    shape, strides, dtype = operand.shape, operand.strides, f"torch.{operand.dtype}"
    if fill.whole:
        return _laid_out(operand, fill.whole)

    def draw(size: tuple[int, ...]) -> str:
        if not re.match("float[48]|uint[136]|complex32", operand.dtype):
            return fill.draw.format(size=size, dtype=dtype)
        wide = "torch.int64" if "int" in operand.dtype else "torch.float32"
        return f"{fill.draw.format(size=size, dtype=wide)}.to({dtype})"

    if strides == dense_strides(shape) or not operand.size:
        return draw(shape)
    order = sorted(range(len(shape)), key=lambda axis: (-strides[axis], shape[axis] == 1))
    stored = tuple(shape[axis] for axis in order)
    if dense_strides(stored) == tuple(strides[axis] for axis in order):
        back = tuple(order.index(axis) for axis in range(len(shape)))
        return draw(stored) + (".t()" if len(shape) == 2 else f".permute{back}")
    return f"{draw((operand.span,))}.as_strided({shape}, {strides})"


def _laid_out(operand: Operand, whole: str) -> str:
    """Along an expanded axis, the first values stand for all."""
    shape, strides, dtype = operand.shape, operand.strides, f"torch.{operand.dtype}"
    wrapped = f"({whole})" if re.search(r" //? \d+$", whole) else whole
    values = f"{wrapped}.reshape({shape})"
    if strides == dense_strides(shape):
        return f"{values}.to({dtype})" + ".contiguous()" * bool(re.search("narrow|aten", whole))
    stored = tuple(size if stride else 1 for size, stride in zip(shape, strides, strict=True))
    if stored != shape:
        values += f"[{', '.join(':' if stride else ':1' for stride in strides)}]"
    made = f"torch.empty_strided({stored}, {strides}, dtype={dtype}).copy_({values})"
    return made + f".expand({shape})" * (stored != shape)
