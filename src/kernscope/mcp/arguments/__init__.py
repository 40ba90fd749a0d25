"""What each tool takes. A record's docstring is the tool's description, which an agent reads.

Where Magpie or Metrix has the tool, the arguments have their names. None is "not given".
"""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct


class Arguments(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    @property
    def measures(self) -> bool:
        """Whether it needs the device to itself."""
        return False

    def keywords(self, names: str, **renamed: str) -> dict[str, Any]:
        """Those of `names` that were given. `renamed` has a function's name for one of ours."""
        ours = {name: name for name in names.split()} | renamed
        found = {keyword: getattr(self, name) for keyword, name in ours.items()}
        return {keyword: value for keyword, value in found.items() if value is not None}


def about(description: str) -> Meta:
    return Meta(description=description)


Text = str | None
Texts = list[str] | None
Flag = bool | None
Number = float | None
Whole = int | None
Count = Annotated[int, Meta(ge=1)] | None
Command = str | list[str]

OutputDir = Annotated[Text, about("Where results are kept. Default: ./results")]
TopK = Annotated[Count, about("The most rows in each list. Default: 10")]
Device = Annotated[Text, about("cpu, cuda[:N], rocm[:N] or npu[:N]. Default: the accelerator")]
ShapesFrom = Annotated[Text, about("An eager trace, which gives replayed graphs their shapes")]
FailAbove = Annotated[Number, about("Not `passed` if slower by over this fraction, as 0.05")]
AllowDifferent = Annotated[Flag, about("Compare even across devices, methods or loads")]
OnRay = Annotated[Literal["local", "ray"] | None, about("Where it runs. Default: local")]
RayAddress = Annotated[Text, about("The Ray cluster, as HOST:PORT or ray://HOST:PORT")]
