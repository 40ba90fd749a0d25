"""Remakes docs/reference.md below its marker, from the parser and from `kernscope.__all__`.

It reads the parser's actions and the annotations' parts, and never their printed forms, which
differ between versions of Python.
"""

import argparse
import inspect
import re
import types
import typing
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import msgspec

import kernscope
from kernscope.cli.parser import parse

PAGE = Path(__file__).parents[1] / "docs/reference.md"
MARKER = "<!-- `python scripts/make_reference.py` writes all that follows. -->\n"

_CODE = re.compile(r"(`[^`]*`)")


def page() -> str:
    """The page as it should be."""
    head, _, _ = PAGE.read_text(encoding="utf-8").partition(MARKER)
    public = {name: getattr(kernscope, name) for name in kernscope.__all__}
    blocks = [
        *_commands(),
        *_functions(value for value in public.values() if inspect.isfunction(value)),
        *_classes([value for value in public.values() if inspect.isclass(value)]),
    ]
    return f"{head}{MARKER}\n" + "\n\n".join(filter(None, blocks)) + "\n"


def _commands() -> Iterator[str]:
    _, parser = parse([])
    (commands,) = (a for a in parser._actions if isinstance(a, argparse._SubParsersAction))
    yield "## Commands"
    yield _table(
        ("Command", "Job"),
        (
            (f"[{choice.dest}](#kernscope-{choice.dest})", _prose(choice.help or ""))
            for choice in commands._choices_actions
        ),
    )
    yield "These flags may stand before a command. Each command lists those that it has a use for."
    yield _flags(action for action in parser._actions if action is not commands)
    everywhere = {flag for action in parser._actions for flag in action.option_strings}
    for name, command in commands.choices.items():
        yield f"### kernscope {name}"
        summary, _, examples = command.description.partition("\n\n")
        yield _prose(summary)
        yield "\n".join(["```sh", *map(str.strip, examples.splitlines()), "```"])
        shown = [action for action in command._actions if action.help != argparse.SUPPRESS]
        general = [action for action in shown if action.dest in ("json", "verbose", "config")]
        yield _flags(action for action in shown if action not in general)
        yield f"Also {_listed(action.option_strings[-1] for action in general)}."
        if hidden := [
            action.option_strings[-1]
            for action in command._actions
            if action not in shown and everywhere.isdisjoint(action.option_strings)
        ]:
            yield f"Accepted for the sake of [older tools](migrating.md): {_listed(hidden)}."


def _flags(actions: Iterable[argparse.Action]) -> str:
    rows = [
        (_spelling(action), _prose((action.help or "").replace("%%", "%")))
        for action in actions
        if action.dest != "help"
    ]
    return _table(("Argument", "Meaning"), rows) if rows else ""


def _spelling(action: argparse.Action) -> str:
    choices = "{" + ",".join(map(str, action.choices)) + "}" if action.choices else None
    value = str(action.metavar or choices or action.dest.upper())
    if not value.endswith("..."):
        forms = {"0": "", "?": f"[{value}]", "*": f"[{value} ...]", "+": f"{value} ..."}
        value = forms.get(str(action.nargs), value)
    *others, last = action.option_strings or [""]
    return _listed([*others, f"{last} {value}".strip()])


def _functions(functions: Iterable[Any]) -> Iterator[str]:
    yield "## Functions"
    yield "A `PathLike` is a string or a path."
    for function in functions:
        signature = inspect.signature(function, eval_str=True)
        lines, starred = [], False
        for p in signature.parameters.values():
            star = p.kind is p.VAR_POSITIONAL
            if p.kind is p.KEYWORD_ONLY and not starred:
                lines.append("*")
            starred |= star or p.kind is p.KEYWORD_ONLY
            default = "" if p.default is p.empty else f" = {_literal(p.default)}"
            lines.append(f"{'*' * star}{p.name}: {_type(p.annotation)}{default}")
        arguments = "".join(f"    {line},\n" for line in lines)
        yield f"### {function.__name__}()"
        yield _docstring(function)
        returned = _type(signature.return_annotation)
        yield f"```text\n{function.__name__}(\n{arguments}) -> {returned}\n```"


def _classes(classes: list[type]) -> Iterator[str]:
    yield "## Exceptions"
    yield _table(
        ("Exception", "Is a", "Meaning"),
        (
            (f"`{cls.__name__}`", f"`{cls.__bases__[0].__name__}`", _docstring(cls))
            for cls in classes
            if issubclass(cls, BaseException)
        ),
    )
    yield "## Results"
    yield "All are frozen records. A type that has no heading here cannot be imported."
    for cls in classes:
        if issubclass(cls, msgspec.Struct):
            yield f"### {cls.__name__}"
            yield _docstring(cls)
            yield _table(("Type", "Fields"), _members(cls))


def _members(cls: type[msgspec.Struct]) -> Iterator[tuple[str, str]]:
    """Each type with the fields, properties and methods that give it."""
    hints = typing.get_type_hints(cls)
    members = {name: hints[name] for name in cls.__struct_fields__}
    for name, member in inspect.getmembers(cls):
        if isinstance(member, property):
            members[name] = typing.get_type_hints(member.fget)["return"]
        elif inspect.isfunction(member):
            members[f"{name}()"] = typing.get_type_hints(member).get("return")
    by_type: dict[str, list[str]] = {}
    for name, hint in members.items():
        if not name.startswith("_"):
            by_type.setdefault(_type(hint), []).append(name)
    return ((f"`{kind}`", _listed(names)) for kind, names in by_type.items())


def _type(hint: Any) -> str:
    if isinstance(hint, str):  # Python 3.10 leaves the name in tuple["Name", ...] as it is
        return hint
    origin, parts = typing.get_origin(hint), typing.get_args(hint)
    if origin in (typing.Union, types.UnionType):
        names = [_type(part) for part in parts]
        names = [name for name in names if name != "str" or "PathLike" not in names]
        return " | ".join(sorted(names, key=lambda name: name == "None"))
    if origin is typing.Literal:
        return " | ".join(map(_literal, parts))
    if origin and origin.__name__ not in ("PathLike", "Callable"):
        return f"{origin.__name__}[{', '.join(map(_type, parts))}]"
    special = {type(None): "None", None: "None", ...: "...", Any: "Any"}
    return special.get(hint) or (origin or hint).__name__


def _literal(value: object) -> str:
    return repr(value).replace("'", '"')


def _docstring(thing: object) -> str:
    return _prose(inspect.cleandoc(thing.__doc__ or ""))


def _prose(text: str) -> str:
    """Outside its code, nothing in it is markup."""
    parts = _CODE.split(text)
    parts[::2] = [re.sub(r"[*<\[]", r"\\\g<0>", part) for part in parts[::2]]
    return "".join(parts)


def _listed(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def _table(heading: tuple[str, ...], rows: Iterable[tuple[str, ...]]) -> str:
    lines = [
        "| " + " | ".join(" ".join(cell.replace("|", r"\|").split()) for cell in row) + " |"
        for row in (heading, *rows)
    ]
    return "\n".join([lines[0], "|---" * len(heading) + "|", *lines[1:]])


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
