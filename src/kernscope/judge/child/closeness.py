"""Whether a tensor is within a bound of the expected one. tolerance.py chooses the bound."""

import functools
import math
from collections.abc import Iterator
from typing import NamedTuple

import torch
from msgspec import structs
from torch import Tensor

from kernscope.analysis import error_map
from kernscope.model.results import Mismatch

# The worst honest element needs this many times the room of a typical one.
WORST_TO_TYPICAL, _REACH_IN_16_BITS = 8, 3

# A mask writes or adds -1e4, -1e9 or the like, far beyond the values that it leaves.
_SMALLEST_MASK, _MASK_GAP = 1e3, 10
# A CPU is quickest on what fits its caches, and a GPU on few launches.
_CHUNKS = {True: 1 << 18, False: 1 << 25}
_SAMPLE = 1 << 14


class Bound(NamedTuple):
    """An element may be `atol + rtol × |centre| + slack` from `centre`.

    With `steady`, the errors must also be within an eighth of that in root mean square, or an
    error in every element could hide in the room that the worst one needs. With a `bias`,
    the output as a whole may be too large or too small by only that share.
    """

    centre: Tensor
    atol: float
    rtol: float
    steady: bool = False
    slack: Tensor | None = None
    basis: str = ""
    bias: float | None = None


def is_inexact(tensor: Tensor) -> bool:
    return tensor.is_floating_point() or tensor.is_complex()


def sample(tensor: Tensor) -> Tensor:
    """Some of the elements, on the CPU in 64 bits. Tensors of one size give the same places."""
    flat = tensor.reshape(-1)
    if len(flat) > _SAMPLE:
        flat = _bits(flat)[_picks(len(flat), flat.device)].view(flat.dtype)
    return flat.cpu().to(torch.complex128 if flat.is_complex() else torch.float64)


@functools.lru_cache(maxsize=64)
def _picks(size: int, device: torch.device) -> Tensor:
    return torch.randint(size, (_SAMPLE,), generator=torch.Generator().manual_seed(0)).to(device)


def scale_of(tensor: Tensor) -> float:
    """The root mean square of the elements that are not zero, non-finite or masked."""
    sizes = sample(tensor).abs()
    if tensor.numel() > _SAMPLE and sizes.count_nonzero() < 64 and tensor.itemsize > 1:
        sizes = sample(tensor[tensor != 0]).abs()
    sizes = sizes[sizes.isfinite() & (sizes > 0)]
    huge, rest = sizes[sizes >= _SMALLEST_MASK], sizes[sizes < _SMALLEST_MASK]
    if len(huge) and len(rest) and huge.min() > _MASK_GAP * rest.max():
        sizes = rest
    if not len(sizes):
        return 0.0
    return float(sizes.max() * (sizes / sizes.max()).square().mean().sqrt())


def chunks(*tensors: Tensor) -> Iterator[tuple[Tensor, ...]]:
    size = _CHUNKS[tensors[0].is_cpu]
    return zip(*(tensor.reshape(-1).split(size) for tensor in tensors), strict=True)


def count_non_finite(tensor: Tensor) -> int:
    if not is_inexact(tensor):
        return 0
    return tensor.numel() - sum(int(working(c).isfinite().sum()) for (c,) in chunks(tensor))


def excess(actual: Tensor, bound: Bound) -> float:
    """The error as a share of what is allowed: 1 or less passes."""
    worst, squares = 0.0, 0.0
    for shares in _shares(actual, bound):
        largest, norm = torch.stack([shares.max(), torch.linalg.vector_norm(shares)]).tolist()
        worst, squares = max(worst, largest), squares + norm * norm
    if not bound.steady:
        return worst
    if bound.bias and worst:
        worst = max(worst, abs(gain(actual, bound.centre)) / bound.bias)
    # A few elements say little of what is typical, so their limit is nearer the worst one's.
    # In 16 bits the error is that of a few roundings, which has no long tail.
    reach = _REACH_IN_16_BITS if actual.itemsize == 2 else WORST_TO_TYPICAL
    count = max(actual.numel(), 1)
    limit = (1 + (reach - 1) / math.sqrt(count)) / WORST_TO_TYPICAL
    return max(worst, math.sqrt(squares / count) / limit)


def gain(actual: Tensor, centre: Tensor) -> float:
    """The median share by which the larger elements are too large."""
    got, want = sample(actual), sample(centre)
    sizes = want.abs()
    kept = sizes.isfinite() & (sizes >= sizes.nanmedian()) & (sizes > 0)
    return float((got[kept] / want[kept]).real.nanmedian().nan_to_num(1)) - 1 if kept.any() else 0.0


def mismatch(name: str, actual: Tensor, bound: Bound) -> Mismatch | None:
    """Compare in chunks. NaN and infinities must be the same, and in the same places."""
    if excess(actual, bound) <= 1:
        return None
    if found := _locate(name, actual, bound, 1):
        return found
    share = 1 / WORST_TO_TYPICAL
    found = _locate(name, actual, bound, share)
    if found is None and bound.bias:
        basis = f"all of it is off by {gain(actual, bound.centre):+.1%}"
        return _locate(name, actual, Bound(bound.centre, 0, bound.bias, basis=basis), 1)
    return found and structs.replace(found, atol=bound.atol * share, rtol=bound.rtol * share)


def _shares(actual: Tensor, bound: Bound) -> Iterator[Tensor]:
    """For each chunk, each element's error over its allowance. That is never NaN."""
    slack = [] if bound.slack is None else [bound.slack]
    for want, got, *more in chunks(bound.centre, actual, *slack) if actual.numel() else ():
        got = got.to(want.device)
        if want.is_cpu and got.dtype == want.dtype and torch.equal(_bits(got), _bits(want)):
            yield torch.zeros(1)
        elif is_inexact(want):
            yield _inexact_shares(got, working(want), bound, more)
        else:
            yield _exact_shares(got, want, bound, more)


def _inexact_shares(got: Tensor, want: Tensor, bound: Bound, slack: list[Tensor]) -> Tensor:
    got = got.to(want.dtype)
    allowed = want.abs().mul_(bound.rtol).add_(bound.atol)
    shares = (got - want).abs().div_(sum(slack, allowed))
    if shares.max().isnan():
        same = (got == want) | (got.isnan() & want.isnan())
        shares = shares.nan_to_num_(torch.inf, torch.inf).masked_fill_(same, 0)
    return shares


def _exact_shares(got: Tensor, want: Tensor, bound: Bound, slack: list[Tensor]) -> Tensor:
    differs = _bits(got) != _bits(want)  # large integers are alike as floats
    if not differs.any():
        return torch.zeros(1)
    got, want = got.cpu().double(), want.cpu().double()
    allowed = sum((part.cpu() for part in slack), bound.atol + bound.rtol * want.abs())
    # Where nothing is allowed, the share still grows with the error, so that one is the worst.
    errors = (got - want).abs().clamp_(min=1)
    return torch.where(differs.cpu(), errors / allowed.clamp_(min=0.5), 0)


def _locate(name: str, actual: Tensor, bound: Bound, limit: float) -> Mismatch | None:
    shape = tuple(bound.centre.shape)
    axes = [torch.zeros(size, dtype=torch.bool) for size in shape]
    grid = error_map.Grid.of(shape)
    cells = torch.zeros(grid.down * grid.across, dtype=torch.int64)
    wrong, worst, worst_error = 0, 0, -1.0
    size = _CHUNKS[bound.centre.is_cpu]
    actual, expected = actual.reshape(-1), bound.centre.reshape(-1)
    for number, shares in enumerate(_shares(actual, bound)):
        indices = (shares > limit).nonzero().view(-1)
        if not len(indices):
            continue
        largest, at = shares.max(0)
        if float(largest) > worst_error:
            worst, worst_error = number * size + int(at), float(largest)
        wrong += len(indices)
        indices += number * size
        cells += torch.bincount(grid.cell(indices), minlength=len(cells)).cpu()
        for marks in reversed(axes):
            seen = torch.zeros(len(marks), dtype=torch.bool, device=indices.device)
            marks |= seen.index_fill_(0, indices % len(marks), True).cpu()
            indices = indices // len(marks)
    if not wrong:
        return None
    digits = 15 if actual.dtype in (torch.float64, torch.complex128) else 7
    return Mismatch(
        output=name,
        wrong=wrong,
        total=len(expected),
        worst_index=_unravel(worst, shape),
        expected=_show(expected[worst], digits),
        actual=_show(actual[worst], digits),
        where=error_map.describe([marks.numpy() for marks in axes], wrong),
        atol=bound.atol,
        rtol=bound.rtol,
        basis=bound.basis,
        map=grid.drawn(cells.numpy()),
    )


def working(tensor: Tensor) -> Tensor:
    """In at least 32 bits, for which every operator exists."""
    if tensor.is_complex():
        return tensor if tensor.itemsize >= 8 else tensor.to(torch.complex64)
    return tensor if tensor.itemsize >= 4 else tensor.float()


def _bits(flat: Tensor) -> Tensor:
    """The same elements as integers, which every operator supports whatever the dtype was."""
    kinds = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
    return flat.view(kinds[flat.itemsize]) if flat.itemsize in kinds else flat


def _unravel(index: int, shape: tuple[int, ...]) -> tuple[int, ...]:
    place = []
    for size in reversed(shape):
        index, along = divmod(index, size)
        place.append(along)
    return tuple(reversed(place))


def _show(element: Tensor, digits: int) -> str:
    value = element.item()
    return f"{value:.{digits}g}" if isinstance(value, float | complex) else str(value)
