"""The tests marked `gpu`: finding them, the feature that each shows, and running them."""

import ast
import os
import re
import sys
import time
from fnmatch import fnmatchcase
from pathlib import Path

from gpu_checking import features, plugin, record
from gpu_checking.record import Step
from gpu_checking.shell import Shell

# With no automatic plugins, a machine's own (of time limits or coverage, say) change nothing.
_PYTEST = (sys.executable, "-m", "pytest", "-p", "xdist.plugin", "-p", "no:cacheprovider")
_OWN_PLUGINS_ONLY = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTEST_ADDOPTS": ""}


def feature_of(test: str) -> str:
    """A test that `features.OF_TESTS` does not place is listed under its file."""
    patterns = features.OF_TESTS.items()
    placed = (name for pattern, name in patterns if fnmatchcase(test, f"tests/test_{pattern}*"))
    return next(placed, test.partition("::")[0])


def has_gpu_mark(path: Path) -> bool:
    nodes = ast.walk(ast.parse(path.read_bytes()))
    return any(ast.unparse(n).endswith("mark.gpu") for n in nodes if isinstance(n, ast.Attribute))


def collect(shell: Shell) -> dict[str, Step]:
    """A file that cannot be imported, for lack of a browser say, matters if it has GPU tests."""
    words = [*_PYTEST, "-m", "gpu", "--collect-only", "-q", "--continue-on-collection-errors"]
    done = shell.run(words, None, **_OWN_PLUGINS_ONLY)
    found = re.findall(r"^tests/\S+\.py::.*", done.stdout, re.MULTILINE)
    steps = {test: Step(feature=feature_of(test)) for test in found}
    seen = {test.partition("::")[0] for test in steps}
    for path in sorted(shell.folder.glob("tests/**/test_*.py")):
        name = str(path.relative_to(shell.folder))
        if name not in seen and has_gpu_mark(path):
            reason = f"none of its GPU tests was collected; see {shell.log.name}"
            steps[name] = Step(feature=feature_of(name), outcome="failed", reason=reason)
    return steps


def run(shell: Shell, tests: list[str], saved: Path, deadline: float) -> None:
    """Runs them in one process, and goes on in another if a test brings that down."""
    imports = os.pathsep.join([shell.env["PYTHONPATH"], str(Path(__file__).parents[1])])
    env = {plugin.RECORD: str(saved), plugin.DEADLINE: str(deadline), "PYTHONPATH": imports}
    while tests:
        words = [*_PYTEST, "-p", plugin.__name__, *tests]
        done = shell.run(words, None, **env, **_OWN_PLUGINS_ONLY)
        steps = record.load(saved).steps
        tests = [test for test in tests if steps[test].outcome == "left"]
        if not tests or (done.returncode == 2 and time.time() > deadline):
            return
        reason = f"pytest ended with status {done.returncode}; see {shell.log.name}"
        record.settle(saved, tests.pop(0), "failed", reason, None)
        if time.time() > deadline:
            return
