"""Something that is wrong with an input, or limits what can be said of it."""

from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Notice:
    """Users know it as a warning, and get it as text."""

    text: str
    code: str = ""
    """The same for notices that differ only in their figures, so that those can be told as one."""
    place: str = ""
    """The file or run."""
    hides_all: bool = False
    """The job's main work went unseen, so that a lack of findings means nothing."""

    @classmethod
    def at(cls, place: str, said: "Notice | str") -> "Notice":
        return replace(cls(said) if isinstance(said, str) else said, place=place)

    def __str__(self) -> str:
        return f"{self.place}: {self.text}" if self.place else self.text
