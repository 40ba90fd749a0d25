"""Whether a tensor is close enough to the expected one. docs/method.md states the rule."""

import torch
from torch import Tensor

from kernscope.analysis import error_map
from kernscope.model.results import Mismatch
from kernscope.model.settings import Settings

_RTOL = {torch.float64: 1e-9, torch.float32: 1e-4, torch.float16: 1e-2, torch.bfloat16: 8e-2}
_TF32_RTOL = 5e-3
# In 16 bits the worst honest element needs so much room that a steady error would fit in it too.
_TYPICAL_SHARE = 1 / 8
_FEWEST_FOR_TYPICAL = 64
# A mask writes or adds -1e4, -1e9 or the like, far beyond the values that it leaves.
_SMALLEST_MASK, _MASK_GAP = 1e3, 10
_CHUNK = 1 << 22
_SAMPLE = 1 << 14


def is_inexact(tensor: Tensor) -> bool:
    return tensor.is_floating_point() or tensor.is_complex()


def scale_of(tensor: Tensor) -> float:
    """The root mean square of the elements that are not zero, non-finite or masked."""
    flat = tensor.reshape(-1)
    if len(flat) > _SAMPLE:
        picks = torch.randint(len(flat), (_SAMPLE,), generator=torch.Generator().manual_seed(0))
        flat = _bits(flat)[picks.to(flat.device)].view(flat.dtype)
    sizes = _widen(flat.cpu(), exact=True).abs()
    sizes = sizes[sizes.isfinite() & (sizes > 0)]
    huge, rest = sizes[sizes >= _SMALLEST_MASK], sizes[sizes < _SMALLEST_MASK]
    if len(huge) and len(rest) and huge.min() > _MASK_GAP * rest.max():
        sizes = rest
    if not len(sizes):
        return 0.0
    return float(sizes.max() * (sizes / sizes.max()).square().mean().sqrt())


def tolerance(expected: Tensor, scale: float, settings: Settings) -> tuple[float, float]:
    """atol and rtol: the user's, or else the dtype's, with atol in proportion to `scale`."""
    if not is_inexact(expected):
        return settings.atol or 0.0, settings.rtol or 0.0
    dtype = expected.dtype.to_real()
    limits = torch.finfo(dtype)
    rtol = _RTOL.get(dtype, limits.eps)
    if dtype == torch.float32 and settings.allow_tf32:
        rtol = _TF32_RTOL
    rtol = rtol if settings.rtol is None else settings.rtol
    subnormal_step = limits.tiny * limits.eps if rtol else 0.0
    atol = max(rtol * scale, subnormal_step) if settings.atol is None else settings.atol
    return atol, rtol


def mismatch(
    name: str, actual: Tensor, expected: Tensor, atol: float, rtol: float
) -> Mismatch | None:
    """Compare in chunks. NaN and infinities must be the same, and in the same places."""
    shape = tuple(expected.shape)
    actual, expected = actual.reshape(-1), expected.reshape(-1)
    axes: list[Tensor] = []
    wrong, worst, worst_error = 0, 0, -1.0
    for start in range(0, len(expected), _CHUNK):
        want = expected[start : start + _CHUNK]
        got = actual[start : start + _CHUNK].to(want.device)
        if torch.equal(_bits(got), _bits(want)):
            continue
        bad, error = _errors(got, want, atol, rtol)
        if not bad.any():
            continue
        indices = bad.nonzero().view(-1)
        errors = error[indices].nan_to_num(nan=torch.inf, posinf=torch.inf)
        indices = indices.cpu() + start
        wrong += len(indices)
        if (largest := errors.max().item()) > worst_error:
            worst, worst_error = int(indices[int(errors.argmax())]), largest
        axes = axes or [torch.zeros(size, dtype=torch.bool) for size in shape]
        for marks in reversed(axes):
            marks[indices % len(marks)] = True
            indices = indices // len(marks)
    if not wrong:
        return None
    return Mismatch(
        output=name,
        wrong=wrong,
        total=len(expected),
        worst_index=_unravel(worst, shape),
        expected=_show(expected[worst]),
        actual=_show(actual[worst]),
        where=error_map.describe([marks.numpy() for marks in axes], wrong),
        atol=atol,
        rtol=rtol,
    )


def steady_error(
    name: str, actual: Tensor, expected: Tensor, atol: float, rtol: float
) -> Mismatch | None:
    """For 16-bit floats: whether the errors' root mean square is over an eighth of the bound."""
    if (
        expected.dtype not in (torch.float16, torch.bfloat16)
        or expected.numel() < _FEWEST_FOR_TYPICAL
    ):
        return None
    atol, rtol = atol * _TYPICAL_SHARE, rtol * _TYPICAL_SHARE
    squares = 0.0
    chunks = (torch.split(tensor.reshape(-1), _CHUNK) for tensor in (actual, expected))
    for got, want in zip(*chunks, strict=True):
        want = want.float()
        shares = (got.to(want) - want) / (atol + rtol * want.abs())
        squares += shares.nan_to_num(0, 0, 0).square().sum().item()
    if squares <= expected.numel():
        return None
    return mismatch(name, actual, expected, atol, rtol)


def has_finite(tensor: Tensor) -> bool:
    chunks = torch.split(tensor.reshape(-1), _CHUNK)
    return not is_inexact(tensor) or any(bool(_widen(c).isfinite().any()) for c in chunks)


def _errors(got: Tensor, want: Tensor, atol: float, rtol: float) -> tuple[Tensor, Tensor]:
    """Which elements are wrong, and each one's absolute error."""
    if not is_inexact(want):
        error = (_widen(got.cpu(), exact=True) - _widen(want.cpu(), exact=True)).abs()
        differs = (_bits(got) != _bits(want)).cpu()  # large integers are alike as floats
        allowed = atol + rtol * _widen(want.cpu(), exact=True).abs()
        return differs & ((error > allowed) | (allowed < 1)), error
    got, want = _widen(got), _widen(want)
    error = (got - want).abs()
    return ~torch.isclose(got, want, rtol=rtol, atol=atol, equal_nan=True), error


def _widen(tensor: Tensor, exact: bool = False) -> Tensor:
    double = exact or tensor.dtype in (torch.float64, torch.complex128)
    if tensor.is_complex():
        return tensor.to(torch.complex128 if double else torch.complex64)
    return tensor.to(torch.float64 if double else torch.float32)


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


def _show(element: Tensor) -> str:
    value = element.item()
    digits = 15 if element.dtype in (torch.float64, torch.complex128) else 7
    return f"{value:.{digits}g}" if isinstance(value, float | complex) else str(value)
