"""Holding a worker's answer against the expected one."""

from collections.abc import Callable, Mapping

from torch import Tensor

from kernscope.judge.child import closeness, outputs
from kernscope.judge.child.outputs import Flat
from kernscope.judge.child.second_opinion import is_as_exact
from kernscope.judge.messages import Finding, Leaf
from kernscope.model.results import Mismatch
from kernscope.model.settings import Settings


class Expected:
    """What the reference returned, and its arguments as it left them."""

    def __init__(self, returned: Flat, arguments: Flat, inputs_changed: bool) -> None:
        self.returned = returned
        self.arguments = arguments
        self.inputs_changed = inputs_changed
        self.scales = {
            leaf.path: closeness.scale_of(tensor)
            for leaf, tensor in self.results
            if closeness.is_inexact(tensor)
        }

    @property
    def results(self) -> list[tuple[Leaf, Tensor]]:
        """The tensors that the reference computed."""
        flat = [*self.returned, *(self.arguments if self.inputs_changed else [])]
        return [(leaf, tensor) for leaf, tensor in flat if tensor is not None and tensor.numel()]

    def widen_scales(self, scales: Mapping[str, float]) -> None:
        for path in scales.keys() & self.scales.keys():
            self.scales[path] = max(self.scales[path], scales[path])


def check(
    expected: Expected,
    leaves: tuple[Leaf, ...],
    room: Tensor,
    arguments: Flat | None,
    settings: Settings,
    exact: Callable[[], Mapping[str, Tensor]] = dict,
) -> Finding:
    """`arguments` are those that the kernel left, or None if neither side changed them.

    `exact` gives the reference's outputs in float64, and is called only after a mismatch.
    """
    if problem := _structure_differs(expected.returned, leaves):
        return Finding("incorrect", problem)
    for (_, want), leaf in zip(expected.returned, leaves, strict=True):
        if want is None:
            continue
        own = outputs.view(leaf, room, want.dtype)
        if found := _compare(expected, leaf, own, want, settings):
            truth = exact().get(leaf.path)
            bounds = closeness.tolerance(want, expected.scales.get(leaf.path, 0.0), settings)
            if truth is None or not is_as_exact(own, want, truth, *bounds):
                return Finding("incorrect", _describe(found), found)
    for (leaf, want), (_, got) in zip(expected.arguments, arguments or [], strict=False):
        if want is None or got is None or got.shape != want.shape:
            continue
        if found := _compare(expected, leaf, got, want, settings):
            lead = "it overwrites an input that the baseline leaves alone"
            if expected.inputs_changed:
                lead = "the baseline works in place, and this leaves its inputs otherwise"
            return Finding("incorrect", f"{lead}. {_describe(found)}", found)
    if doubt := _doubt(expected):
        return Finding("inconclusive", doubt)
    return Finding("correct")


def _compare(
    expected: Expected, leaf: Leaf, got: Tensor, want: Tensor, settings: Settings
) -> Mismatch | None:
    atol, rtol = closeness.tolerance(want, expected.scales.get(leaf.path, 0.0), settings)
    if expected.scales and not closeness.is_inexact(want):
        atol = rtol = 0.0  # beside floats, the user's tolerance is not meant for indices or counts
    found = closeness.mismatch(leaf.path, got, want, atol, rtol)
    if found or settings.has_own_tolerance:
        return found
    return closeness.steady_error(leaf.path, got, want, atol, rtol)


def _structure_differs(expected: Flat, leaves: tuple[Leaf, ...]) -> str | None:
    wanted = [leaf for leaf, _ in expected]
    if [leaf.path for leaf in wanted] != [leaf.path for leaf in leaves]:
        return f"it returns {_outline(leaves)} where the baseline returns {_outline(tuple(wanted))}"
    for want, got in zip(wanted, leaves, strict=True):
        if want.kind != got.kind or (want.kind == "value" and want.text != got.text):
            return f"{got.path} is {_noun(got)} where the baseline's is {_noun(want)}"
        for trait in ("shape", "dtype", "device"):
            own, theirs = getattr(got, trait), getattr(want, trait)
            if own != theirs:
                return f"{got.path} has {trait} {own} where the baseline's has {theirs}"
    return None


def _outline(leaves: tuple[Leaf, ...]) -> str:
    if len(leaves) == 1 and leaves[0].path == "output":
        return _noun(leaves[0])
    return ", ".join(leaf.path for leaf in leaves[:6]) + ", ..." * (len(leaves) > 6)


def _noun(leaf: Leaf) -> str:
    return {"tensor": "a tensor", "value": leaf.text[:80], "opaque": f"a {leaf.text}"}[leaf.kind]


def _doubt(expected: Expected) -> str | None:
    """Why agreeing with the reference shows nothing, if that is so."""
    for leaf, _ in expected.returned:
        if leaf.kind == "opaque":
            return (
                f"{leaf.path} is a {leaf.text}, which cannot be compared; "
                "return tensors or numbers, or tuples, lists, dicts or dataclasses of them"
            )
    if not expected.results:
        return "the baseline returns no numbers and changes no input, so nothing was compared"
    if not any(closeness.has_finite(tensor) for _, tensor in expected.results):
        return "the baseline's output has no finite value; give inputs within its domain"
    return None


def _describe(found: Mismatch) -> str:
    index = f" at {list(found.worst_index)}" if found.worst_index else ""
    return (
        f"{found.wrong:,} of {found.total:,} elements of {found.output} are wrong; "
        f"the worst{index} is {found.actual}, expected {found.expected}"
    )
