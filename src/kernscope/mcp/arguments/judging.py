"""The arguments of the tools that judge kernels."""

from typing import Annotated, Literal

from kernscope.mcp.arguments import (
    Arguments,
    Command,
    Count,
    Device,
    FailAbove,
    Flag,
    Number,
    OutputDir,
    RayAddress,
    Text,
    Texts,
    Whole,
    about,
)
from kernscope.model.config import Backend
from kernscope.model.kernels import KernelType
from kernscope.model.settings import Cache

_Type = Annotated[KernelType | None, about("Default: going by the file")]
_WorkingDir = Annotated[Text, about("Where the commands run. Default: the kernel's folder")]
_Compile = Annotated[Command | None, about("Builds the kernel")]


class Judging(Arguments, frozen=True, kw_only=True):
    kernel_config: Annotated[Text, about("A YAML file of kernels, in place of paths")] = None
    kernel_type: _Type = None
    check_performance: Annotated[bool, about("False checks, and does not time")] = True
    counters: Annotated[Flag, about("Also read hardware counters, for a diagnosis")] = None
    device: Device = None
    seed: Annotated[Whole, about("Of the inputs. Default: a fresh one")] = None
    allow_tf32: Annotated[Flag, about("Let float32 products use TF32")] = None
    sanitize: Annotated[Flag, about("Also run compute-sanitizer")] = None
    cache: Annotated[Cache | None, about("L2 before each call. Default: cold")] = None
    warmup: Annotated[Whole, about("Untimed calls first. Default: by time")] = None
    iterations: Annotated[Count, about("Timed calls. Default: until the interval is tight")] = None
    budget: Annotated[Number, about("Seconds of sampling for each kernel")] = None
    kernel_filter: Annotated[Text, about("Time only the device kernels that match")] = None
    timeout: Annotated[Number, about("Seconds for each import, call or command")] = None
    environment: Annotated[
        Literal["local", "container", "ray"] | None, about("Where it runs. Default: local")
    ] = None
    docker_image: Annotated[Text, about("The image, for the environment container")] = None
    workers: Annotated[Count, about("Jobs at once, of which one is timed on a device")] = None
    ray_address: RayAddress = None
    config: Annotated[Text, about("A YAML file of defaults")] = None
    output_dir: OutputDir = None
    performance_backend: Annotated[Backend | None, about("Whose counters to collect")] = None
    correctness_backend: Annotated[
        Literal["testcase", "accordo"] | None, about("What checks a program. Default: testcase")
    ] = None
    accordo_kernel_name: Annotated[Text, about("The kernel that Accordo checks")] = None
    accordo_reference_binary: Annotated[Text, about("Accordo's reference program")] = None
    accordo_optimized_binary: Annotated[Text, about("Accordo's candidate program")] = None
    accordo_atol: Annotated[Number, about("Accordo's absolute tolerance")] = None
    accordo_rtol: Annotated[Number, about("Accordo's relative tolerance")] = None
    accordo_equal_nan: Annotated[Flag, about("For Accordo, NaN equals NaN")] = None
    accordo_timeout_seconds: Annotated[Number, about("Accordo's time limit")] = None

    @property
    def measures(self) -> bool:
        return True


class Compare(Judging, frozen=True, kw_only=True):
    """Check kernels against a baseline, time the correct ones, and rank them. Give kernel_paths,
    or kernel_config, or suite and candidates. A kernel is a gain only if its verdict is `correct`
    and its outcome `faster`. A wrong one comes back with where it errs.
    """

    kernel_paths: Annotated[
        Texts,
        about(
            "The baseline, then the candidates: KernelBench files, FILE.py:FUNCTION, or the "
            "sources of programs. A folder from extract stands for its problem and candidates"
        ),
    ] = None
    testcase_commands: Annotated[
        list[Command] | None,
        about("For programs: one for each kernel, run in its folder. Exit status 0 is correct"),
    ] = None
    compile_commands: Annotated[
        list[Command] | None, about("For programs: one for each kernel, which builds it")
    ] = None
    baseline_index: Annotated[Whole, about("The baseline's position. Default: 0")] = None
    inputs: Annotated[Text, about("FILE.py:FUNCTION or FILE.pth, in place of get_inputs")] = None
    suite: Annotated[Text, about("A folder of KernelBench problems")] = None
    candidates: Annotated[Text, about("For a suite: a folder with NAME.py for each problem")] = None
    resume: Annotated[Flag, about("Continue an unfinished suite. Default: true")] = None
    atol: Annotated[Number, about("Absolute tolerance. Default: from a precise baseline")] = None
    rtol: Annotated[Number, about("Relative tolerance. Default: likewise")] = None
    domain: Annotated[Text, about("What float inputs can be: any, own or [LOW,HIGH]")] = None
    fail_above: FailAbove = None


class Analyze(Judging, frozen=True, kw_only=True):
    """Compile one kernel's program, run its testcase, time it, and on an accelerator read its
    hardware counters. Give kernel_path and testcase_command, or kernel_config.
    """

    kernel_path: Annotated[Text, about("The source file")] = None
    testcase_command: Annotated[Command | None, about("Exits 0 if the kernel is right")] = None
    compile_command: _Compile = None
    working_dir: _WorkingDir = None


class CreateKernelConfig(Arguments, frozen=True, kw_only=True):
    """Make the YAML that analyze and compare take as kernel_config, for one kernel."""

    kernel_id: Annotated[str, about("Its name in reports")]
    kernel_path: Annotated[str, about("The source file")]
    testcase_command: Annotated[Command, about("Exits 0 if the kernel is right")]
    kernel_type: _Type = None
    working_dir: _WorkingDir = None
    compile_command: _Compile = None
    output_path: Annotated[Text, about("A new file to save it in. Default: none")] = None
