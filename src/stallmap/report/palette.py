"""One colour for one thing, throughout a report. Each reads on a light and on a dark page."""

_BLUE, _ORANGE, _GREEN, _RED, _PURPLE = "#4385d6", "#ec8b2d", "#3aa66c", "#e0524f", "#9a6fd0"
_TEAL, _PINK, _GOLD, _BROWN, _OLIVE = "#2bb0bd", "#de6fb0", "#d4b028", "#a8795a", "#8fae3a"
_GREY, _SLATE = "#a9afb8", "#71839c"

_FIXED = {
    "compute": _BLUE,
    "comm": _ORANGE,
    "memory": _GREEN,
    "input": _RED,
    "sync": _PURPLE,
    "launch": _TEAL,
    "host": _SLATE,
    "annotation": _GREY,
    "idle": _GREY,
    "other": _GREY,
    "overhead": _GREY,
    "outlier": _RED,
    "your code": _GOLD,
    "library call": _BROWN,
    "all_reduce": _PURPLE,
    "all_gather": _TEAL,
    "reduce_scatter": _GOLD,
    "all_to_all": _PINK,
    "broadcast": _OLIVE,
}
_CYCLE = (_BLUE, _ORANGE, _GREEN, _RED, _BROWN, _PURPLE, _TEAL, _PINK, _GOLD, _OLIVE, _SLATE)
_SHADES = ("#24589c", "#b5611a", "#1f7547", "#a3302e", "#7fb2f0", "#f5b97c", "#7fd4a4", "#c3a6ea")


class Palette:
    """Span kinds and common collectives have fixed colours. Others get one when first seen."""

    def __init__(self) -> None:
        self.colours = dict(_FIXED)

    def assign(self, things: list[str]) -> None:
        """Give the new things among those shown together colours that the rest do not have."""
        choices = _CYCLE + _SHADES
        for thing in things:
            if thing not in self.colours:
                taken = [self.colours.get(other) for other in dict.fromkeys(things)]
                self.colours[thing] = min(choices, key=taken.count)
