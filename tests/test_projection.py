"""`compare` on an extracted folder, and the gain that it projects."""

import json
import shutil
from pathlib import Path

import msgspec
import pytest
from extracting import gpu_trace, judged, operator, variant
from msgspec import structs
from support import cli

import kernscope
from kernscope.api import compare_folder
from kernscope.formats import extracted_folder
from kernscope.model.results import Speedup

CALL = "return torch.ops.aten.tanh.default(input)"
H100 = kernscope.Device(kind="cuda", name="NVIDIA H100 80GB HBM3", architecture="sm_90")


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    """Ten calls of 100 µs in a trace of 4 ms, during which the device was mostly idle."""
    home = tmp_path_factory.mktemp("projection")
    calls = [(operator("aten::tanh", ("float", [64, 64])), "tanh", 100)] * 10
    trace = gpu_trace(home / "trace.json", [*calls, (None, "rest", 3000)], gap=1000)
    return Path(kernscope.extract(trace, output_dir=home).problems[0].folder)


@pytest.fixture
def folder(original):
    return Path(shutil.copytree(original, "extracted/tanh"))


@pytest.fixture(scope="module")
def compared(original):
    """A real result, whose figures each test replaces."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CUDA_VISIBLE_DEVICES", "")
        return kernscope.compare(original, device="cpu", budget=0.1, output_dir=original.parent)


def projected(compared, original, before=100, gain=(2, 1.6, 2.5), device=H100, **changes):
    baseline, candidate = (
        structs.replace(kernel, timing=structs.replace(kernel.timing, time_us=time))
        for kernel, time in zip(compared.kernels, (before, before / gain[0]), strict=True)
    )
    own = {"speedup": Speedup(*gain), "outcome": "faster", **changes.pop("kernel", {})}
    result = structs.replace(compared, kernels=(baseline, structs.replace(candidate, **own)))
    extracted = compare_folder.Extracted(extracted_folder.read(original), 0, True, {})
    run = structs.replace(result.run, device=device)
    return extracted._replace(**changes).projection(result, run, None)


def test_the_saving_is_the_calls_time_less_what_the_speed_up_leaves(compared, original):
    found = projected(compared, original)
    assert (found.saved_us, found.saved_low_us, found.saved_high_us) == (500, 375, 600)
    assert (found.calls, found.operator_us, found.trace_us, found.share) == (10, 1000, 4000, 0.125)
    assert found.summary[0].startswith("Projection, not a measurement")
    (caveat,) = found.caveats
    assert "idle for 71 %" in caveat and found.summary[-1] == caveat


@pytest.mark.parametrize(
    ("before", "low", "said"),
    [
        (152, 50, "such as a cold cache"),
        (400, 0, "no gain at all"),
        (40, 150, "what slowed it there"),
    ],
)
def test_a_baseline_unlike_the_traces_lowers_the_bound(compared, original, before, low, said):
    found = projected(compared, original, before)
    assert (found.saved_us, found.saved_low_us) == (500, pytest.approx(low))
    assert said in " ".join(found.caveats)


@pytest.mark.parametrize("device", [{"name": "NVIDIA H100 PCIe"}, {"kind": "cpu", "name": "Xeon"}])
def test_another_device_is_named_first(compared, original, device):
    found = projected(compared, original, device=structs.replace(H100, **device))
    assert f"is from {H100.name}, and this ran on {device['name']}" in found.caveats[0]
    assert found.saved_low_us == 0 and "may save nothing" in found.summary[0]


@pytest.mark.parametrize(
    ("before", "saved", "said"),
    [(80, 500, "speed-up here"), (150, 250, "time here"), (300, 0, "would save nothing of")],
)
def test_beating_a_slow_stand_in_is_no_gain(compared, original, before, saved, said):
    record = extracted_folder.read(original)
    record = structs.replace(record, problem=structs.replace(record.problem, stand_in="aten::x"))
    found = projected(compared, original, before, record=record)
    assert found.saved_low_us <= found.saved_us == saved <= found.saved_high_us
    assert said in " ".join(found.summary[:2])


def test_a_sum_over_ranks_says_so(compared):
    Path("ranks").mkdir()
    for rank in range(2):
        gpu_trace(f"ranks/{rank}.json", [(operator("aten::tanh", ("float", [8])), "tanh", 100)])
    (problem,) = kernscope.extract("ranks").problems
    assert (problem.calls, problem.total_us) == (2, 200) and "2 ranks" in problem.notes[0]
    found = projected(compared, Path(problem.folder))
    assert "summed over 2 ranks" in found.summary[0] and "its own part" in found.caveats[0]


@pytest.mark.parametrize(
    "change", [{"calls": 0}, {"total_us": -3}, {"total_us": 4001}, {"total_us": None}]
)
def test_impossible_figures_are_refused(folder, change):
    record = json.loads((folder / "extracted.json").read_text())
    record["problem"] |= change
    (folder / "extracted.json").write_text(json.dumps(record))
    with pytest.raises(kernscope.UsageError, match="impossible"):
        kernscope.compare(folder)


def test_a_stand_in_is_named(compared, original):
    record = extracted_folder.read(original)
    record = structs.replace(record, problem=structs.replace(record.problem, stand_in="aten::x"))
    assert "stand-in (aten::x)" in projected(compared, original, record=record).caveats[0]


def test_a_live_run_has_no_share(compared, original):
    record = extracted_folder.read(original)
    untimed = structs.replace(record.problem, total_us=None)
    record = structs.replace(record, problem=untimed, trace=None)
    found = projected(compared, original, before=30, record=record)
    assert (found.saved_us, found.trace_us, found.share) == (150, None, None)


@pytest.mark.parametrize(
    "changes",
    [
        {"kernel": {"outcome": "tie"}},
        {"kernel": {"verdict": "incorrect"}},
        {"gain": (2, None, None)},
        {"copies": {1: "candidate.py"}},
        {"is_intact": False},
        {"baseline": 1},
    ],
)
def test_only_a_correct_and_clearly_faster_new_kernel_has_one(compared, original, changes):
    assert projected(compared, original, **changes) is None


def test_an_unedited_candidate_is_pointed_out(compared):
    assert compared.passed and compared.projection is None
    assert compared.run.warnings == ("candidate.py is still a copy of the baseline; edit it",)


def test_the_report_has_the_projection_of_the_best_candidate(folder):
    problem, record = folder / "problem.py", extracted_folder.read(folder)
    variant(folder, "quick", CALL, "return input.tanh()")
    variant(folder, "wrong", CALL, "return input.sin()")
    problem.write_text(problem.read_text().replace(CALL, f"__import__('time').sleep(0.01); {CALL}"))
    record.fingerprints["problem.py"] = extracted_folder.fingerprint(problem.read_bytes())
    (folder / "extracted.json").write_bytes(msgspec.json.encode(record))
    (folder / "helper.py").write_text("SIZE = 4\n")
    with problem.open("a") as file:
        file.write('\n# Any value can occur.\ninput_domain = "any"\n')
    results = judged(folder, "--budget", "0.3", quick="correct", wrong="incorrect")
    found, speedup = results["projection"], results["kernel_results"][1]["speedup"]
    assert found["kernel"] == 1
    assert found["saved_us"] == pytest.approx(1000 * (1 - 1 / speedup["estimate"]))
    stored = json.loads(Path("results/latest/compare_report.json").read_text())
    assert stored["results"]["projection"] == found


def test_a_problem_whose_work_was_changed_projects_nothing(folder):
    problem = folder / "problem.py"
    problem.write_text(problem.read_text().replace("(64, 64)", "(8, 64)"))
    warnings = kernscope.compare("extracted", perf=False).run.warnings
    assert "no gain is projected, since problem.py was edited" in warnings[-1]


@pytest.mark.parametrize(
    ("spoil", "words", "message"),
    [
        (lambda f: shutil.copytree(f, "extracted/other"), ["extracted"], "2 problems here"),
        (lambda f: None, ["extracted/tanh/problem.py", "extracted/tanh"], "that folder first"),
        (lambda f: (f / "candidate.py").unlink(), ["extracted/tanh"], "has no candidate"),
        (lambda f: (f / "problem.py").unlink(), ["extracted/tanh"], "run extract again"),
        (lambda f: (f / "extracted.json").write_text("{"), ["extracted"], "cannot be read"),
        (
            lambda f: (f / "extracted.json").write_text('{"schema_version": 2}'),
            ["extracted"],
            "upgrade kernscope",
        ),
    ],
)
def test_a_folder_that_cannot_be_compared_says_why(folder, spoil, words, message):
    spoil(folder)
    done = cli("compare", *words)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1) and message in done.stderr
