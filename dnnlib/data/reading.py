"""The flags that say which of a source's pictures are read, and how."""

from dataclasses import dataclass

ALL, TRAIN = "all", "train"
SPLITS = (TRAIN, "val", "test", ALL)


@dataclass(frozen=True, kw_only=True)
class Reading:
    """None stands for a flag that was not given. Without `subset`, `bits` or `enlarge`, a look at
    some of the pictures stops the job if it needs one.
    """

    skip_bad: bool = False
    subset: str | None = None
    split: str | None = None
    bits: int | None = None
    enlarge: bool = False

    def over(self, earlier: "Reading") -> "Reading":
        """These flags, and for those that were not given, the earlier ones."""
        return Reading(**{name: own or getattr(earlier, name) for name, own in vars(self).items()})
