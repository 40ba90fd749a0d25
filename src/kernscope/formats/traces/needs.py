"""What a job needs of a trace. A reader may give more, but is much faster if it can give less."""

from typing import Literal

from msgspec import Struct

from kernscope.model.timeline import Kind

# Shorter Python frames are most of a trace, and explain no gap that matters.
SHORTEST_FRAME_US, SHORTEST_ASCEND_FRAME_US = 100, 20


class CategoryFilter(Struct, frozen=True):
    """Magpie's test: any of `include` is in the category, if any is given, and none of `ignore`."""

    include: tuple[str, ...]
    ignore: tuple[str, ...]

    def admits(self, category: str) -> bool:
        category = category.lower()
        return not any(word.lower() in category for word in self.ignore) and (
            not self.include or any(word.lower() in category for word in self.include)
        )


class Needs(Struct, frozen=True, kw_only=True):
    """Devices' work is always read. So are the `host` kinds, and whatever `categories` admits."""

    host: frozenset[Kind] = frozenset()
    categories: CategoryFilter | None = None
    arguments: Literal["none", "dims", "all"] = "none"
    extent: bool = False

    @property
    def lends_shapes(self) -> bool:
        """Whether events get their operators' shapes, by external id, in place of the operators."""
        return self.arguments == "dims" and Kind.OPERATOR not in self.host


EVERYTHING = Needs(
    host=frozenset({Kind.CALL, Kind.OPERATOR, Kind.ANNOTATION, Kind.FRAME}), arguments="all"
)
