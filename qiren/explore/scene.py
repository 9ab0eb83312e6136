"""What the page shows for a setting of its controls: two pictures, and a command."""

import dataclasses
import functools
import shlex
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

import qiren

SEED, BLEND, MIX, EDIT = MODES = ("Seed", "Blend", "Mix", "Edit")
_PROJECTION_FOLDER = "projected"


class Photo(NamedTuple):
    """A projected photo, with its file's name and the snapshot and flag that it was made with."""

    projection: qiren.Projection
    name: str
    snapshot: int
    finetune: bool


@dataclass(frozen=True, kw_only=True)
class Scene:
    """The controls' values. `x` and `y` are the view's centre, and `zoom` counts doublings."""

    mode: str = SEED
    snapshot: int = 0
    seed: int = 0
    label: str | None = None
    trunc: float = 1.0
    photo: Photo | None = None
    other: int = 1
    blend: float = 0.5
    space: str = "params"
    layers: tuple[int, ...] = ()
    direction: int = 0
    amount: float = 0.0
    size: int = 256
    zoom: float = 0.0
    x: float = 0.0
    y: float = 0.0

    @property
    def window(self) -> tuple[float, float, float, float]:
        """The view, moved so that it stays within the picture."""
        half = 2**-self.zoom
        x, y = (min(max(centre, half - 1), 1 - half) for centre in (self.x, self.y))
        left, top, right, bottom = (round(e, 5) for e in (x - half, y - half, x + half, y + half))
        return left, top, right, bottom


class Explorer:
    """A generator, or all snapshots of a run. `first` is the latest, as the page starts with it."""

    def __init__(self, network: str | None, device: str | None) -> None:
        self._load = functools.lru_cache(8)(lambda path: qiren.load(path, device))
        self._whole = functools.lru_cache(4)(self._draw)
        self.first = self._load(network)
        self.snapshots: dict[str, str | None] = {"": network}
        if network and Path(network).expanduser().is_dir():
            with suppress(qiren.UserError):  # A folder may hold a model alone.
                run = qiren.load_run(network, "cpu")
                kept = run.snapshots.items()
                self.snapshots = {f"{x:g} kimg": str(file) for x, file in kept} or self.snapshots
        # Not from `first`: a generator whose module is handed out checks it for changes.
        self.takes_coordinates = qiren.load(network, "cpu").module.takes_coordinates

    def project(self, file: Path, snapshot: int, finetune: bool) -> Photo:
        projection = self._load(self._path(snapshot)).project(file, finetune=finetune)
        return Photo(projection, file.name, snapshot, finetune)

    def pictures(self, scene: Scene) -> tuple[Image.Image, Image.Image]:
        """The view drawn afresh, and the same part of the training size enlarged by bicubic."""
        whole = self._whole(dataclasses.replace(scene, size=0, zoom=0, x=0, y=0))
        left, top, right, bottom = ((edge + 1) / 2 * whole.width for edge in scene.window)
        size = scene.size, scene.size
        enlarged = whole.resize(size, Image.Resampling.BICUBIC, (left, top, right, bottom))
        if not self.takes_coordinates:
            return whole, enlarged
        return self._draw(scene, size=size, window=scene.window), enlarged

    def command(self, scene: Scene) -> str:
        """The shell's lines that make the fresh view. A mixture is its grid's last picture."""
        network, lines = {"network": self._path(scene.snapshot)}, []
        flags: dict[str, Any] = network | {"seeds": scene.seed}
        if photo := scene.photo:
            made = {"network": self._path(photo.snapshot), "target": photo.name}
            lines.append(_line("project", made | {"outdir": _PROJECTION_FOLDER}, photo.finetune))
            flags = {"projection": _PROJECTION_FOLDER}
        commands: dict[str, tuple[str, dict[str, Any]]] = {
            SEED: ("generate", {}),
            BLEND: ("interpolate", {"at": scene.blend, "space": scene.space}),
            MIX: ("mix", {"donors": scene.other, "layers": ",".join(map(str, scene.layers))}),
            EDIT: ("edit", {"directions": scene.direction, "amounts": scene.amount}),
        }
        name, own = commands[scene.mode]
        if scene.mode == BLEND:
            flags["seeds"] = scene.other if photo else f"{scene.seed},{scene.other}"
        look = _look(scene)
        flags |= own | {"class": look.get("classes"), "trunc": look.get("trunc")}
        if self.takes_coordinates:
            flags["size"] = f"{scene.size}x{scene.size}" if scene.zoom else scene.size
            flags["window"] = ",".join(map(str, scene.window)) if scene.zoom else None
        flags |= {"outdir": "out"} if scene.mode == SEED else {"out": f"{name}.png"}
        return "\n".join([*lines, _line(name, flags)])

    def _path(self, snapshot: int) -> str | None:
        return list(self.snapshots.values())[snapshot]

    def _draw(self, scene: Scene, **view: Any) -> Image.Image:
        source = scene.photo.projection if scene.photo else scene.seed
        generator = self._load(self._path((scene.photo or scene).snapshot))
        look = _look(scene) | view
        if scene.mode == BLEND:
            ends = [source, scene.other]
            drawn = generator.interpolate(ends, at=scene.blend, space=scene.space, **look)
        elif scene.mode == MIX:
            drawn = generator.mix(source, scene.other, scene.layers, **look)
        elif scene.mode == EDIT:
            drawn = generator.edit(source, scene.direction, scene.amount, **look)
        else:
            drawn = generator.generate(source, **look)
        return Image.fromarray(np.squeeze(drawn))


def _look(scene: Scene) -> dict[str, Any]:
    """The keywords for seeds. A photo has no class, and no truncation but that of another seed."""
    if scene.photo:
        return {"trunc": scene.trunc} if scene.mode in (BLEND, MIX) else {}
    return {"trunc": scene.trunc, "classes": scene.label}


def _line(command: str, flags: dict[str, Any], finetune: bool = False) -> str:
    words = (f"--{name}={shlex.quote(str(x))}" for name, x in flags.items() if x is not None)
    return " ".join(["qiren", command, *words, *["--finetune"] * finetune])
