"""The JSON of Ascend's operator_performance_profile.py, with our fields beside it."""

from kernscope.formats.magpie_report import Json, verdict_fields
from kernscope.model.activity import KernelTime
from kernscope.model.results import KernelResult, OpCase, OpResult
from kernscope.model.version import SCHEMA_VERSION

COLUMNS = ("OP Type", "Core Type", "Min Time(us)", "Avg Time(us)", "Max Time(us)", "Count")


def op_report(result: OpResult) -> Json:
    """The top level describes the first function on the first inputs; `cases` has all of them."""
    return {
        "schema_version": SCHEMA_VERSION,
        "mode": "op",
        **_function(result.functions[0], result.cases[0], result.cases[0].kernels[0]),
        "seed": result.run.settings.seed,
        "optional_params": result.params,
        "cases": [
            {
                "inputs": case.inputs,
                "winner": case.winner,
                "ranking": case.ranking,
                "ranked_by": case.ranked_by,
                "conclusion": case.conclusion,
                "results": [
                    _function(function, case, kernel) | verdict_fields(kernel)
                    for function, kernel in zip(result.functions, case.kernels, strict=True)
                ],
            }
            for case in result.cases
        ],
        "run": result.run,
    }


def api_path(function: tuple[str, str]) -> str:
    return "from {} import {}".format(*function)


def _function(function: tuple[str, str], case: OpCase, kernel: KernelResult) -> Json:
    timing = kernel.timing
    dtypes = "_".join(tensor.dtype or "unknown" for tensor in case.inputs) or "no_inputs"
    table = timing and {
        "source_file": timing.table_file,
        "is_op_statistic": True,
        "columns": COLUMNS,
        "data": list(map(_row, timing.kernels)),
    }
    return {
        "api_path": api_path(function),
        "module": function[0],
        "function": function[1],
        "implementations": {dtypes: table} if table else {},
    }


def _row(row: KernelTime) -> Json:
    values = row.name, row.core_type, row.min_us, row.avg_us, row.max_us, row.count
    return dict(zip(COLUMNS, values, strict=True))
