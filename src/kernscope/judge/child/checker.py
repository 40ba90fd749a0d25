"""Holding a worker's answer against a trial's."""

import inspect
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from kernscope.judge.child import closeness, guards, outputs, tolerance
from kernscope.judge.child.closeness import Bound
from kernscope.judge.child.exchange import same_bytes
from kernscope.judge.child.faults import explain
from kernscope.judge.child.outputs import Flat
from kernscope.judge.child.trial import Trial
from kernscope.judge.messages import PRECISION, Finding, Leaf
from kernscope.model.results import Mismatch


def check(trial: Trial, leaves: Sequence[Leaf], left: list[Tensor], room: Tensor) -> Finding:
    """`left` holds the inputs' storages as the kernel left them, and `room` its outputs."""
    if fault := _abuse_of_inputs(trial, left):
        return fault
    if problem := _structure_differs(trial.returned, leaves):
        return Finding("incorrect", problem)
    got = {
        leaf.path: outputs.view(leaf, room, trial.results[leaf.path].dtype)
        for leaf in leaves
        if leaf.path in trial.results
    }
    if trial.rewritten:
        flat = trial.problem.unpack(trial.draw.packed, left).flatten()
        got |= {leaf.path: t for leaf, t in flat if t is not None and leaf.path in trial.results}
    if fault := _by_comparator(trial, got):
        return fault
    for path in _left_to_bounds(trial):
        if not _is_within(trial, path, got[path]):
            return _explain(trial, path, got[path])
    return Finding("correct")


def would_pass(trial: Trial, got: Mapping[str, Tensor]) -> bool:
    """For answers that are nowhere near: the ladder's last rung is too costly, and too narrow."""
    if _by_comparator(trial, got):
        return False
    return all(
        _is_within(trial, path, got[path], rungs=2 if path in trial.scales else 1)
        for path in _left_to_bounds(trial)
    )


def nothing_to_compare(trial: Trial) -> str | None:
    """Why agreeing with the reference shows nothing, if that is so."""
    for leaf, _ in trial.returned:
        if leaf.kind == "opaque":
            return (
                f"{leaf.path} is a {leaf.text}, which cannot be compared; "
                "return tensors or numbers, or tuples, lists, dicts or dataclasses of them"
            )
    if not trial.results:
        return "the baseline returns no numbers and changes no input, so nothing was compared"
    if all(closeness.count_non_finite(t) == t.numel() for t in trial.results.values()):
        return "the baseline's output has no finite value; give inputs within its domain"
    return None


def _left_to_bounds(trial: Trial) -> list[str]:
    compared = (
        {leaf.path for leaf, _ in trial.returned} if trial.problem.declared.comparator else ()
    )
    return [path for path in trial.results if path not in compared]


def _is_within(trial: Trial, path: str, got: Tensor, rungs: int | None = None) -> bool:
    bounds = itertools.islice(trial.bounds(path), rungs)
    return any(closeness.excess(got, bound) <= 1 for bound in bounds)


def _explain(trial: Trial, path: str, got: Tensor) -> Finding:
    *_, widest = trial.bounds(path)
    want, settings = trial.results[path], trial.problem.settings
    scale = trial.scale(path)
    if not (trial.is_own and settings.has_own_tolerance) and trial.is_ill_conditioned(path):
        if not trial.is_own:
            return Finding("correct", skipped="the baseline is ill-conditioned there")
        precise = trial.precise(path)
        assert precise is not None
        if tolerance.is_as_near(got, want, precise):
            return Finding(
                "inconclusive",
                f"the baseline's {path} is hardly nearer than this one to a more precise run, so "
                "rounding or state kept between calls decides it; make the problem better "
                "conditioned, or define compare_outputs",
            )
    found = closeness.mismatch(path, got, widest)
    assert found
    lead = "the baseline works in place, and this leaves its inputs otherwise. "
    returned = any(leaf.path == path for leaf, _ in trial.returned)
    rounded = not settings.has_own_tolerance and tolerance.looks_rounded(got, want, scale)
    # Only a sum can average rounding errors away, and so hide them on the problem's own inputs.
    rounded &= trial.is_own or (trial.draw.family == PRECISION and trial.terms > 1)
    ambiguous = rounded and (want.itemsize == 2 or tolerance.is_biased(got, want, scale))
    ties = ". If ties allow several answers, define compare_outputs" * (want.dtype == torch.int64)
    reason = lead * (not returned) + _describe(found) + ties
    return Finding("incorrect", reason, found, rounded, ambiguous)


def _by_comparator(trial: Trial, got: Mapping[str, Tensor]) -> Finding | None:
    comparator = trial.problem.declared.comparator
    if comparator is None:
        return None
    # Copies, so that nothing that it does can spoil the next kernel's check.
    given = [
        outputs.rebuild(trial.nest, {path: tensor.clone() for path, tensor in tensors.items()})
        for tensors in (got, trial.results)
    ]
    try:
        inspect.signature(comparator).bind(*given)
    except TypeError:
        packed = trial.draw.packed
        given.append(trial.problem.unpack(packed, packed.copies()).as_made())
    try:
        said = comparator(*given)
        if not isinstance(said, str) and (said is None or _is_true(said)):
            return None
    except AssertionError as error:
        said = " ".join(str(error).split())[:300] or explain(error)
    except Exception as error:
        return Finding("inconclusive", f"compare_outputs failed: {explain(error)}")
    detail = f": {said}" if isinstance(said, str) else ""
    return Finding("incorrect", f"the problem's compare_outputs refuses its output{detail}")


def _is_true(said: Any) -> bool:
    """A number is refused, since 0 could be an error's size as well as a no."""
    if isinstance(said, bool) or str(getattr(said, "dtype", "")).endswith("bool"):
        return bool(torch.as_tensor(said).all())
    raise TypeError(f"it returned {said!r:.60}; return True, False, None or a message")


def _abuse_of_inputs(trial: Trial, left: list[Tensor]) -> Finding | None:
    packed, problem = trial.draw.packed, trial.problem
    for number, (now, before) in enumerate(zip(left, packed.storages, strict=True)):
        if same_bytes(now, before):
            continue
        paths, size = problem.paths(packed).get(number, ["an input"]), packed.sizes[number]
        beyond = (now[size:].cpu() != before[size:].cpu()).nonzero()
        if len(beyond):
            reason = guards.describe_breach(paths[0], size, size + int(beyond[0]))
            return Finding("incorrect", reason, anywhere=True)
        if number in trial.rewritten or any(map(problem.declared.may_overwrite, paths)):
            continue
        found = _first_change(trial, left, paths)
        reason = (
            f"it overwrites an input that the baseline leaves alone ({paths[0]}); "
            "if that is allowed, list it in the problem's inplace_args"
        )
        return Finding("incorrect", reason, found, anywhere=True)
    return None


def _first_change(trial: Trial, left: list[Tensor], paths: list[str]) -> Mismatch | None:
    before, now = (trial.problem.unpack(trial.draw.packed, s).flatten() for s in (None, left))
    for (leaf, want), (_, got) in zip(before, now, strict=True):
        if leaf.path in paths and want is not None and got is not None:
            return closeness.mismatch(leaf.path, got, Bound(want, 0, 0, basis="inputs are kept"))
    return None


def _structure_differs(expected: Flat, leaves: Sequence[Leaf]) -> str | None:
    wanted = [leaf for leaf, _ in expected]
    if [leaf.path for leaf in wanted] != [leaf.path for leaf in leaves]:
        return f"it returns {_outline(leaves)} where the baseline returns {_outline(wanted)}"
    for want, got in zip(wanted, leaves, strict=True):
        if (want.kind, want.text) != (got.kind, got.text):
            return f"{got.path} is {_noun(got)} where the baseline's is {_noun(want)}"
        for trait in ("shape", "dtype", "device"):
            own, theirs = getattr(got, trait), getattr(want, trait)
            if own != theirs:
                return f"{got.path} has {trait} {own} where the baseline's has {theirs}"
    return None


def _outline(leaves: Sequence[Leaf]) -> str:
    if len(leaves) == 1 and leaves[0].path == "output":
        return _noun(leaves[0])
    return ", ".join(leaf.path for leaf in leaves[:6]) + ", ..." * (len(leaves) > 6)


def _noun(leaf: Leaf) -> str:
    if leaf.kind == "tensor":
        return f"a {leaf.text}, which computes when it is read," if leaf.text else "a tensor"
    return leaf.text[:80] if leaf.kind == "value" else f"a {leaf.text}"


def _describe(found: Mismatch) -> str:
    index = f" at {list(found.worst_index)}" if found.worst_index else ""
    return (
        f"{found.wrong:,} of {found.total:,} elements of {found.output} are wrong; "
        f"the worst{index} is {found.actual}, expected {found.expected}"
    )
