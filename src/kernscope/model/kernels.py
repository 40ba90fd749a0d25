"""Kernels to be judged: as the user wrote them down, and ready to run."""

from typing import Literal

from msgspec import Struct, field

from kernscope.model.errors import UsageError, suggest

KernelType = Literal["hip", "cuda", "triton", "pytorch", "cpp"]

_TYPES: dict[str, KernelType] = {
    "hip": "hip",
    "cuda": "cuda",
    "triton": "triton",
    "pytorch": "pytorch",
    "cpp": "cpp",
    "torch": "pytorch",
    "py": "pytorch",
}


def parse_kernel_type(text: str, place: str) -> KernelType:
    if text.lower() not in _TYPES:
        raise UsageError(f"{place}: unknown type '{text}'; {suggest(text, list(_TYPES)[:5])}")
    return _TYPES[text.lower()]


class Written(Struct, frozen=True):
    """Text as the user wrote it, variables unexpanded, and where: a flag, or a file and line.

    `literal` text has been through the user's shell, and is not expanded again.
    """

    text: str
    place: str
    literal: bool = False


class WrittenCommand(Struct, frozen=True):
    """A command line to be split by shell rules, or an argument list."""

    words: str | tuple[str, ...]
    place: str


class Target(Struct, frozen=True, kw_only=True):
    """Something to import from a file or a module.

    With no `name` it is the file's KernelBench model: the first of `classes` that it has.
    """

    place: str
    file: str | None = None
    module: str | None = None
    name: str | None = None
    classes: tuple[str, ...] = ("ModelNew", "Model")

    @property
    def source(self) -> str:
        return self.file or self.module or ""


class KernelSpec(Struct, frozen=True, kw_only=True):
    """One kernel as it was written down. Nothing in it has been expanded or looked up."""

    id: str
    place: str
    type: KernelType | None = None
    source_files: tuple[Written, ...] = ()
    working_dir: Written | None = None
    env: dict[str, Written] = field(default_factory=dict)
    compile: tuple[WrittenCommand, ...] = ()
    testcase: tuple[WrittenCommand, ...] = ()
    prof: tuple[WrittenCommand, ...] = ()
    target: Target | None = None
    target_inputs: Target | None = None
    get_inputs_func: str = "get_inputs"
    get_init_inputs_func: str = "get_init_inputs"


class AccordoSpec(Struct, frozen=True, kw_only=True):
    """The arguments of AMD's `accordo validate`."""

    place: str
    kernel_name: Written | None = None
    reference_binary: Written | None = None
    optimized_binary: Written | None = None
    working_directory: Written | None = None
    kernel_args: tuple[str, ...] = ()
    atol: float = 1e-6
    rtol: float = 1e-5
    equal_nan: bool = False
    timeout_seconds: float = 30


class Command(Struct, frozen=True):
    """A command to run. Reports carry `shown`, in which no variable has given up a secret."""

    argv: tuple[str, ...]
    shown: str


class Kernel(Struct, frozen=True, kw_only=True):
    """A kernel ready to run: a function if it has a `target`, and otherwise a program."""

    spec: KernelSpec
    type: KernelType
    cwd: str
    sources: tuple[str, ...] = ()
    env: dict[str, str] = field(default_factory=dict)
    compile: tuple[Command, ...] = ()
    testcase: tuple[Command, ...] = ()
    prof: tuple[Command, ...] = ()
    target: Target | None = None
    inputs: Target | None = None
    import_path: tuple[str, ...] = ()
