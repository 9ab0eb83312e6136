"""The flags that say which of a source's pictures are read, and how."""

from qiren.dnnlib.config import Config, setting

FORMATS = "a folder, zip, tar, Parquet or NumPy file, or the files of MNIST or CIFAR-10"
ALL, TRAIN = "all", "train"
SPLITS = (TRAIN, "val", "test", ALL)


class Depth(Config):
    """The flag of every job that reads a picture."""

    bits: int | None = setting(
        None, "The bits that white has in files of 16, such as a camera's 12.", 8, 16
    )


class Reading(Depth):
    """The choice of pictures. None stands for a flag that was not given.

    Without `subset`, `bits` or `enlarge`, a look at some pictures stops the job if it needs one.
    """

    skip_bad: bool = setting(
        False, "Leave out pictures that cannot be read, and list them.", switch=True
    )
    subset: str | None = setting(
        None, "The sub-folder to read, in an archive too.", metavar="FOLDER|all"
    )
    split: str | None = setting(
        None, "The part of a data set that has splits.  [default: train]", choices=SPLITS
    )
    enlarge: bool = setting(False, "Allow pictures well below the resolution.", switch=True)

    def over(self, earlier: "Reading") -> "Reading":
        """These flags, and for those that were not given, the earlier ones."""
        return Reading(**{name: own or getattr(earlier, name) for name, own in vars(self).items()})
