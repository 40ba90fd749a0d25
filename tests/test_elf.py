"""ELF files are read as binutils read them."""

import re
import subprocess

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import need, write

from kernscope.formats import elf
from kernscope.formats.elf import Elf
from kernscope.model.errors import UsageError
from kernscope.model.timeline import NONE

SOURCE = """
    static int hidden(int n) { return n + 1; }
    int __shown(int n) { return hidden(n) * 2; }
    int shown(int) __attribute__((weak, alias("__shown")));
    int main(int count, char **words) { return shown(count); }
"""


def run(*words):
    return subprocess.run(words, check=True, capture_output=True, text=True).stdout


def built(folder, *flags):
    need("gcc", "objcopy", "readelf", "nm")
    run("gcc", "-rdynamic", *flags, write(folder / "app.c", SOURCE), "-o", folder / "app")
    return folder / "app"


def names(path):
    symbols = Elf(path).functions()
    return {symbols.name(row) for row in range(len(symbols))}, symbols.complete


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    return built(tmp_path_factory.mktemp("built"), "-Wl,--build-id")


def test_functions_and_headers(program):
    file, said = Elf(program), run("readelf", "-lnW", program)
    assert f"Build ID: {file.build_id}\n" in said
    assert f"interpreter: {file.interpreter}]" in said
    loads = re.findall(r"LOAD +(\w+) (\w+) \w+ (\w+)", said)
    assert [s[2:5] for s in file.segments] == [tuple(int(n, 16) for n in row) for row in loads]
    symbols, listed = file.functions(), run("nm", "-S", program)
    for name in ("hidden", "shown", "main"):
        address, size = (int(n, 16) for n in re.search(rf"(\w+) (\w+) . {name}\n", listed).groups())
        first, last, after, low = symbols.find(
            np.array([address, address + size - 1, address + size, 1])
        )
        assert (symbols.name(first), symbols.sizes[first]) == (name, size)
        assert (last, low) == (first, NONE)
        assert after != first
        assert address in file.procedures()


@pytest.mark.parametrize("build_id", ["sha1", "none"])
def test_a_debug_link_is_followed_only_to_the_same_build(tmp_path, build_id):
    program, debug = built(tmp_path, f"-Wl,--build-id={build_id}"), tmp_path / "app.debug"
    run("objcopy", "--only-keep-debug", program, debug)
    run("objcopy", "--strip-all", f"--add-gnu-debuglink={debug}", program)
    assert "hidden" in names(program)[0]
    run("objcopy", "--only-keep-debug", built(tmp_path / "other", "-O1"), debug)
    exported, complete = names(program)
    assert ("shown" in exported, "hidden" in exported, complete) == (True, False, False)


def test_a_debug_file_is_found_by_build_id(program, tmp_path, monkeypatch):
    monkeypatch.setattr(elf, "DEBUG_ROOT", tmp_path)
    build_id = Elf(program).build_id
    (folder := tmp_path / ".build-id" / build_id[:2]).mkdir(parents=True)
    run("objcopy", "--only-keep-debug", program, folder / f"{build_id[2:]}.debug")
    run("objcopy", "--strip-all", program, tmp_path / "stripped")
    assert names(tmp_path / "stripped") == names(program)


def test_what_is_not_elf(tmp_path):
    write(tmp_path / "empty", "")
    for name, message in (("empty", "not a compiled"), ("gone", "cannot read"), ("", "not a file")):
        with pytest.raises(UsageError, match=message):
            Elf(tmp_path / name)


@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(st.floats(0, 0.999))
def test_a_cut_file_is_refused(program, share):
    data, cut = program.read_bytes(), program.with_name("cut")
    cut.write_bytes(data[: int(share * len(data))])
    with pytest.raises(UsageError, match=r"cut short|not a compiled"):
        Elf(cut).functions()
