"""Which operator a piece of work is charged to: the innermost, or the one round it with a model."""

from typing import get_args

import numpy as np

from kernscope.analysis import costs
from kernscope.analysis.traces import columns
from kernscope.analysis.traces.nesting import Nesting
from kernscope.model.timeline import NONE, Ints, Kind, Mask, Timeline, distinct
from kernscope.model.work import PRODUCTS, Category

_CATEGORIES = get_args(Category)
_HEAVY = list(map(_CATEGORIES.index, PRODUCTS))
# Its model is of the weights' gradient alone, as the input's is an operator inside it.
_PARTIAL = "aten::cudnn_convolution_backward"
# Torch's own bookkeeping inside a collective's operator.
_BOOKKEEPING = "record_param_comms"
_PREPARATION = 10


def charge(timeline: Timeline, nesting: Nesting, operator: Ints, time: Ints) -> tuple[Ints, Mask]:
    """For each piece, its operator, and whether that only wraps others that do its work.

    A wrapper's FLOPs belong to those others, and must not be counted again.
    """
    events, on_host = timeline.events, not timeline.on_device
    category = _modelled_categories(timeline)
    modelled, heavy = category != NONE, np.isin(category, _HEAVY)
    operator = operator.copy()
    inner = columns.named(timeline.names, events.name[operator], _BOOKKEEPING.__eq__)
    inner &= nesting.parent[operator] != NONE
    operator[inner] = nesting.parent[operator[inner]]

    wraps = np.zeros(len(modelled), bool)
    doers = np.unique(operator[modelled[operator]])
    for positions, outer in nesting.ancestors(doers):
        # On a CPU even a mere wrapper has time of its own, such as relu round clamp_min.
        alike = (category[outer] == category[doers[positions]]) & on_host
        wraps[outer[heavy[doers[positions]] | alike]] = True
    wraps[:-1] &= ~columns.named(timeline.names, events.name, _PARTIAL.__eq__)

    open_ = ~modelled[operator]
    for positions, outer in nesting.ancestors(operator.copy()):
        taken = open_[positions] & modelled[outer] & ~wraps[outer]
        operator[positions[taken]] = outer[taken]
        open_[positions[modelled[outer]]] = False

    own = np.bincount(operator % len(modelled), time, len(modelled))
    doers = np.flatnonzero(modelled & ~wraps & (own > 0))
    below = np.zeros(len(modelled))
    for positions, outer in nesting.ancestors(doers):
        below += np.bincount(outer, own[doers[positions]], len(modelled))
    wraps |= below > own * np.where(heavy, _PREPARATION, 1)
    return operator, wraps[operator]


def _modelled_categories(timeline: Timeline) -> Ints:
    """By row, and one more for NONE: the category of an operator with a model, or else NONE."""
    events, rows = timeline.events, timeline.rows(Kind.OPERATOR)
    first, index = distinct(events.name[rows], events.arguments[rows])
    found = np.full(len(first), NONE)
    for number, row in enumerate(rows[first].tolist()):
        name = timeline.name_of(row)
        category = costs.category_of_operator(name)
        if category != "unknown" and (
            costs.varies_by_step(name) or costs.cost_of(name, timeline.arguments_of(row))
        ):
            found[number] = _CATEGORIES.index(category)
    by_row = np.full(len(events) + 1, NONE, np.int8)
    by_row[rows] = found[index]
    return by_row
