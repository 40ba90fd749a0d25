"""The tutorial, by its own commands."""

import json
import re
import subprocess
from pathlib import Path

from support import ROOT

import kernscope


def test_the_tutorial_leads_from_a_trace_to_a_faster_model():
    page = (ROOT / "docs/tutorial.md").read_text()
    Path("examples").symlink_to(ROOT / "examples")
    script = "\n".join(re.findall(r"```sh\n(.*?)```", page, re.DOTALL))
    done = subprocess.run(["bash", "-ec", script], capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stdout + done.stderr
    before, after = re.findall(r"sum of scores: (.*)", done.stdout)
    assert before == after
    (shown,) = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    assert shown in (ROOT / "examples/tutorial/fast_pool.py").read_text()

    work = Path("my-tutorial")
    results = json.loads((work / "results/latest/compare_report.json").read_text())["results"]
    assert results["winner"] == 1 and results["projection"]["calls"] == 100
    assert results["projection"]["summary"][0] in done.stdout
    rows = {
        row.name: row for row in kernscope.diff(work / "before.json", work / "after.json").operators
    }
    old, new = rows["aten::max_pool2d_with_indices"], rows["aten::maximum"]
    assert (old.outcome, new.outcome) == ("vanished", "appeared")
    assert new.after_us < old.before_us  # by a factor of about ten
