"""Flags, the order of the steps, and resuming."""

import argparse
import itertools
import math
import platform
import shutil
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import kernscope
from gpu_checking import examples, record, shell, table, tests
from gpu_checking.record import Outcome, Record, Step
from gpu_checking.shell import Shell
from kernscope.model.errors import MachineError, UsageError

ROOT = Path(__file__).resolve().parents[2]
RECORD, LOG = "gpu_check.json", "gpu_check.log"
_STATUS = {"passed": 0, "failed": 1, "unfinished": 4}


def main(about: str | None, words: Sequence[str] | None = None, root: Path = ROOT) -> int:
    parser = argparse.ArgumentParser(
        description=about, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("-o", "--output-dir", type=Path, default=root / "results/gpu-check", metavar="DIR",
        help=f"for {RECORD} and {LOG} (default results/gpu-check)")  # fmt: skip
    add("--seconds", type=float, default=math.inf, help="start no step after this long")
    add("--only", action="append", metavar="TEXT", help="steps with this in their name or feature")
    add("--retry", action="store_true", help="run failed steps again; the table says so")
    add("--cpu", action="store_true", help="rehearse on the CPU the examples that can run there")
    flags = parser.parse_args(words)
    saved = flags.output_dir.resolve() / RECORD
    try:
        with tempfile.TemporaryDirectory(prefix="gpu-check-") as scratch:
            _check(flags, root, saved, Path(scratch))
    except (UsageError, MachineError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2 if isinstance(error, UsageError) else 3
    except KeyboardInterrupt:
        return 130
    done = record.load(saved)
    print(f"\n{table.text(done)}\nSaved in {saved}")
    return _STATUS[done.verdict]


def _check(flags: argparse.Namespace, root: Path, saved: Path, scratch: Path) -> None:
    deadline = time.time() + flags.seconds
    card, machine = _machine(flags.cpu)
    env = shell.environment(root, scratch / "bin")
    at_root = Shell(root, env, saved.with_name(LOG), "cpu" if flags.cpu else "cuda")
    state = _resumed(saved, Record(tree=record.tree_hash(root), card=card), at_root)
    if machine not in state.machines:
        state.machines.append(machine)
    listed = examples.listed(root)
    chosen = {
        name: step
        for name, step in state.steps.items()
        if ("::" in name or name in listed)
        and any(text in name or text in step.feature for text in flags.only or [""])
    }
    if not chosen:
        raise UsageError(f"--only: no step's name or feature has {' or '.join(flags.only)}")
    for step in chosen.values():
        if flags.retry and step.outcome in ("failed", "skipped"):
            step.earlier.append(step.reason)
            step.outcome = "left"
    state.save(saved)

    left = [name for name, step in chosen.items() if step.outcome == "left"]
    for group, names in itertools.groupby(left, lambda name: name.partition("::")[0]):
        if (started := time.time()) > deadline:
            break
        print(f"{group} ... ", end="", flush=True)
        if group in listed:
            outcome, reason = _example(listed[group], at_root, scratch)
            record.settle(saved, group, outcome, reason, time.time() - started)
        else:
            tests.run(at_root, list(names), saved, deadline)
        steps = record.load(saved).steps
        seen = {steps[name].outcome for name in left if name.partition("::")[0] == group}
        print(f"{', '.join(sorted(seen))} ({time.time() - started:.0f} s)", flush=True)


def _machine(on_cpu: bool) -> tuple[str, dict[str, str]]:
    found = kernscope.doctor()
    device = found.devices[-1 if on_cpu else 0]
    if not on_cpu and device.kind != "cuda":
        raise MachineError("no NVIDIA GPU is visible; --cpu rehearses the examples without one")
    versions = {"kernscope": kernscope.__version__, "Python": platform.python_version()}
    versions |= {tool.name: tool.version for tool in found.tools if tool.version}
    return f"none; a rehearsal on {device.name}" if on_cpu else device.name, versions


def _resumed(saved: Path, new: Record, at_root: Shell) -> Record:
    if saved.exists():
        old = record.load(saved)
        for what, was, now in (("tree", old.tree, new.tree), ("card", old.card, new.card)):
            if was != now:
                raise UsageError(
                    f"{saved} is of another {what} ({was}, not {now}); remove it, or name "
                    "another folder with -o"
                )
        return old
    try:
        saved.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UsageError(f"cannot make {saved.parent}: {error.strerror}") from None
    for file in examples.unlisted(at_root.folder):
        reason = "no example in scripts/gpu_checking/examples.py has this file"
        new.steps[file] = Step(
            feature="Examples not accounted for", outcome="failed", reason=reason
        )
    for name, example in examples.listed(at_root.folder).items():
        new.steps[name] = Step(feature=example.feature)
    if at_root.device != "cpu":
        new.steps |= tests.collect(at_root)
    return new


def _example(example: examples.Example, at_root: Shell, scratch: Path) -> tuple[Outcome, str]:
    if example.needs_gpu and at_root.device == "cpu":
        return "not run", "needs an NVIDIA GPU"
    if missing := [name for name in example.programs if not shutil.which(name)]:
        return "not run", f"needs {' and '.join(missing)}"
    if example.check:
        folder = Path(tempfile.mkdtemp(dir=scratch))
        shutil.copytree(at_root.folder / "examples", folder / "examples")
        try:
            example.check(replace(at_root, folder=folder))
        except shell.Unexpected as error:
            return "failed", str(error)
        except (LookupError, OSError, TypeError, ValueError) as error:
            return "failed", f"its output is not as expected: {error!r}"
    return ("not run", example.not_run) if example.not_run else ("passed", "")
