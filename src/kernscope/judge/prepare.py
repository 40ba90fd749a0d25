"""From kernels as they were written down to kernels that can run. Bad input stops here."""

import shlex
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

from msgspec import structs

from kernscope.hardware import devices, tools
from kernscope.judge import sources
from kernscope.model.config import Config
from kernscope.model.errors import MachineError, UsageError
from kernscope.model.kernels import Command, Kernel, KernelSpec, KernelType, Target, Written
from kernscope.process import children, files, variables

COMPILERS = ("nvcc", "hipcc", "g++", "gcc", "c++", "cc", "clang", "clang++", "amdclang++")
_MOST_SPECIFIC_FIRST: tuple[KernelType, ...] = ("hip", "cuda", "triton", "cpp", "pytorch")
_DEFAULT_COMPILERS: dict[KernelType, str] = {"hip": "hipcc", "cuda": "nvcc", "cpp": "g++"}


def prepare(config: Config) -> list[Kernel]:
    """Adds to the config's warnings."""
    kernels = [_kernel(spec, config, config.warnings) for spec in config.kernels]
    return [_with_compilers(kernel) for kernel in kernels]


def outline(config: Config) -> list[Kernel]:
    """The kernels as far as they can be made out here, when they are to run somewhere else."""
    kernels = []
    for spec in config.kernels:
        try:
            kernels.append(_kernel(spec, config, []))
        except UsageError:  # its folder or a variable may only exist there
            unknown = (Command(("?",), ""),) * bool(spec.compile)
            kernels.append(Kernel(spec=spec, type=spec.type or "hip", cwd="/", compile=unknown))
    return kernels


def model_file(kernel: Kernel) -> Path | None:
    """The source that holds a KernelBench model."""
    paths = map(Path, kernel.sources)
    return next((path for path in paths if sources.defines(path, "Model", "ModelNew")), None)


def as_model(kernel: Kernel, file: Path, *, is_reference: bool) -> Kernel:
    """Only in the reference, a baseline that is given first, does `Model` beat `ModelNew`."""
    classes = ("Model", "ModelNew") if is_reference else ("ModelNew", "Model")
    target = Target(place=file.name, file=str(file), classes=classes)
    inputs = Target(place=file.name, file=str(file), name=kernel.spec.get_inputs_func)
    return structs.replace(kernel, target=target, inputs=inputs)


def _kernel(spec: KernelSpec, config: Config, warnings: list[str]) -> Kernel:
    env = variables.overlay(spec.env)
    cwd = _folder(spec.working_dir, env) if spec.working_dir else Path.cwd()
    paths = [_source(written, cwd, env) for written in spec.source_files]
    kinds = set(map(sources.infer_type, paths))
    inferred = next((kind for kind in _MOST_SPECIFIC_FIRST if kind in kinds), None)
    kind = spec.type or inferred or ("pytorch" if spec.target else "hip")
    compile_ = tuple(variables.command(command, env) for command in spec.compile)
    if compile_ and kind in ("pytorch", "triton"):
        warnings.append(f"{spec.compile[0].place}: a {kind} kernel's compile command is not run")
        compile_ = ()
    testcase = tuple(variables.command(command, env) for command in spec.testcase)

    by_default = config.default_compile and not compile_ and kind in _DEFAULT_COMPILERS
    by_default = by_default and bool(paths) and paths[0].suffix != ".py"
    for written, path in zip(spec.source_files, paths, strict=True):
        if not path.is_file():
            problem = (
                f"{written.place}: there is no file {written.text}; {files.missing_file(path)}"
            )
            if by_default or not (testcase or spec.target):
                raise UsageError(problem)
            warnings.append(problem)
    if by_default:
        compile_ = (_default_compile(kind, paths, cwd),)

    import_path = [
        str(Path(variables.expand(entry, env)).absolute()) for entry in config.pythonpath
    ]
    if spec.target and spec.target.module:
        import_path += [str(cwd), *(str(path.parent) for path in paths), str(Path.cwd())]
    import_path += [str(Path(entry).absolute()) for entry in sys.path if entry]
    return Kernel(
        spec=spec,
        type=kind,
        cwd=str(cwd),
        sources=tuple(map(str, paths)),
        env=env,
        compile=compile_,
        testcase=testcase,
        prof=tuple(variables.command(command, env) for command in spec.prof),
        target=spec.target,
        inputs=spec.target_inputs,
        import_path=tuple(dict.fromkeys(import_path)),
    )


def _folder(written: Written, env: dict[str, str]) -> Path:
    path = Path(variables.expand(written, env)).expanduser()
    if not path.is_dir():
        remedy = "check the path"
        if not path.is_absolute():
            remedy = f"a relative working_dir starts from where kernscope runs, {Path.cwd()}"
        raise UsageError(f"{written.place}: there is no folder {path}; {remedy}")
    return path.absolute()


def _source(written: Written, cwd: Path, env: dict[str, str]) -> Path:
    """Published configs give sources from the working folder, and from the launch folder."""
    path = Path(variables.expand(written, env)).expanduser()
    return path.absolute() if path.exists() and not (cwd / path).exists() else cwd / path


def _default_compile(kind: KernelType, paths: Sequence[Path], cwd: Path) -> Command:
    argv = [_DEFAULT_COMPILERS[kind], "-O2", "-std=c++17"]
    if kind == "hip":
        argv += [f"--offload-arch={gpu.architecture}" for gpu in devices.amd_gpus()[:1]] + ["-g"]
    units = [str(path) for path in paths if path.suffix not in (".h", ".hpp", ".cuh")]
    argv += [*units, "-o", str(cwd / f"{paths[0].stem}.out")]
    return Command(tuple(argv), shlex.join(argv))


def _with_compilers(kernel: Kernel) -> Kernel:
    """A missing compiler is the machine's lack, and says nothing of the kernel."""
    search = children.environment(kernel.env)["PATH"]
    commands = []
    for command in kernel.compile:
        name = command.argv[0]
        if name in COMPILERS and not shutil.which(name, path=search):
            found = tools.find_program(name)
            if found is None:
                raise MachineError(
                    f"{kernel.spec.place}: compiling {kernel.spec.id} needs {name}; "
                    "install it or add it to PATH (`kernscope doctor` lists what is here)"
                )
            command = Command((found, *command.argv[1:]), command.shown)
        commands.append(command)
    return structs.replace(kernel, compile=tuple(commands))
