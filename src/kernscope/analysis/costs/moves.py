"""Copies, and lookups that touch only the rows they use."""

from kernscope.analysis.costs.call import Call, Tensor, broadcast, require, rules, vector_cost
from kernscope.model.work import Cost

# Ascend's MEMCPY_ASYNC does not say where it copies to.
OFF_DEVICE = r"(?i)HtoD|DtoH|HtoH|PtoP|Host_?To_?Device|Device_?To_?Host|MEMCPY_ASYNC"


def _copy(call: Call) -> Cost:
    require(not call.launched(OFF_DEVICE))  # the link limits those, and not the memory
    out, x = call.tensor("out"), call.tensor("x")
    require(broadcast(out.shape, x.shape) == out.shape)
    return vector_cost(0, x.read + out.written, out)


def picked(table: Tensor, index: Tensor, elements: int) -> Cost:
    require("int" in index.dtype)
    traffic = (min(elements, table.stored) + elements) * table.width + index.read
    return vector_cost(0, traffic, Tensor((elements,), table.dtype, elements))


def _rows(call: Call) -> Cost:
    table, index = call.tensor("table"), call.tensor("index")
    axis = 0 if call.place("axis") is None or len(table.shape) == 1 else call.number("axis")
    return picked(table, index, table.size // table.shape[axis] * index.size)


def _gather(call: Call) -> Cost:
    index = call.tensor("index")
    return picked(call.tensor("table"), index, index.size)


def _scatter(call: Call) -> Cost:
    table, index, x = call.tensor("table"), call.tensor("index"), call.optional("x")
    read = min(x.stored, index.size) if x else 0
    return vector_cost(0, (read + min(index.size, table.size)) * table.width + index.read, table)


def _put_rows(call: Call) -> Cost:
    table, x = call.tensor("table"), call.tensor("x")
    return vector_cost(0, call.read("x", "index") + min(x.size, table.size) * table.width, x)


_ROWS = {"aten::embedding": "table index", "aten::index_select": "table axis index"}
RULES = {
    **rules("copy", _copy, {"aten::copy_": "out x"}),
    **rules("indexing", _rows, _ROWS),
    **rules("indexing", _gather, {"aten::gather": "table _ index"}),
    **rules("indexing", _scatter, {"aten::scatter_ aten::scatter_add_": "table _ index x"}),
    **rules("indexing", _put_rows, {"aten::index_copy_ aten::index_add_": "table _ index x"}),
}
