"""The arguments of the tools that say what is here."""

from typing import Annotated, Literal

from msgspec import Meta

from kernscope.mcp.arguments import Arguments, Text, about


class HardwareSpec(Arguments, frozen=True, kw_only=True):
    """Describe this machine's accelerators, with their peak rates and present state, and say which
    compilers and profilers it has and lacks.
    """

    device_id: Annotated[int, Meta(ge=0), about("Which accelerator")] = 0
    include_all: Annotated[bool, about("Describe every one")] = False


class ListAvailableMetrics(Arguments, frozen=True, kw_only=True):
    """List the metrics and the profiles that profile_metrics takes. It needs no device."""

    category: Annotated[Text, about("Only this category, and with what each metric means")] = None
    arch: Annotated[Text, about("As sm_90 or gfx942: adds that vendor's own metrics")] = None


class DiscoverKernels(Arguments, frozen=True, kw_only=True):
    """Find the files in a project that define kernels, the programs that may test them, and
    arguments for analyze. Nothing is run.
    """

    project_path: Annotated[str, about("The folder to search")]
    kernel_type: Annotated[
        Literal["hip", "cuda", "triton", "pytorch", "all"], about("pytorch is KernelBench files")
    ] = "all"
    include_tests: Annotated[bool, about("Also list files among the tests")] = True
    include_examples: Annotated[bool, about("Also list files among the examples")] = True
