"""A trained generator, as Python programs use it."""

import copy
import json
import math
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from qiren import pretrained
from qiren.api.arguments import (
    AnyArray,
    AnyClasses,
    AnyNumbers,
    AnyPath,
    AnyPicture,
    AnySize,
    checked_amounts,
    checked_path,
    checked_picture,
    checked_places,
    checked_trunc,
    checked_view,
    new_model_file,
)
from qiren.api.descriptions import describe_generator
from qiren.api.framing import Crop, framed
from qiren.api.projection import Projection
from qiren.api.sources import Seeds, asked_pictures, checked_route, checked_sources
from qiren.dnnlib.bars import progress_bar
from qiren.dnnlib.errors import UserError, check_integer
from qiren.dnnlib.hub import model_path
from qiren.dnnlib.media import films
from qiren.dnnlib.media.pictures import Pixels, to_square
from qiren.dnnlib.outputs import check_own
from qiren.metrics.signals import psnr
from qiren.networks.gan import editing, exporting, interpolation, projection_file, sampling
from qiren.networks.gan.config import GeneratorConfig
from qiren.networks.gan.generator import GeneratorModule, build_generator
from qiren.networks.gan.inr_generator import InrGenerator, as_inr, noisy_generator
from qiren.networks.gan.model_file import (
    GENERATOR_FILE,
    load_snapshot,
    save_generator,
)
from qiren.networks.gan.projection_file import Match
from qiren.networks.gan.rendering import View, Window, check_view
from qiren.networks.storage import check_tensors
from qiren.torch_utils.devices import choose_device
from qiren.torch_utils.onnx_files import check_onnx
from qiren.training.gan import projection, upscaling

_LARGEST_DEFAULT_TARGET = 128
_MAX_STEPS = 100_000
_LARGEST_UPSCALING = 4096


class Generator:
    """A trained generator, which draws seeds, latents and projections. Get one from `qiren.load`.

    `size` is the longer side in pixels, or (width, height); it defaults to the training resolution.
    `window` is (left, top, right, bottom), where the picture spans -1 to 1. `trunc` below 1 pulls
    the seeds' pictures towards the average one. `classes` is a name or number, or one for each
    seed. Pictures are uint8, (height, width, channels), with 3 channels for colour and 1 for grey.
    """

    def __init__(self, network: GeneratorModule, training: Mapping[str, Any] | None = None) -> None:
        self._network, self._record = network, training or {}
        self._sha256: str | None = None  # Of the module when it was first handed out.
        self._directions: torch.Tensor | None = None

    @property
    def module(self) -> GeneratorModule:
        """The network itself, whose weights are frozen until you call `requires_grad_()`."""
        self._sha256 = self._sha256 or self._network.sha256()
        return self._network

    @property
    def config(self) -> GeneratorConfig:
        return self._network.config

    @property
    def classes(self) -> tuple[str, ...]:
        """The names of its classes, in the order of their numbers. Empty if it has none."""
        return self.config.classes

    @property
    def _training(self) -> Mapping[str, Any]:
        """The record of its training, which has no scores once the module has been changed."""
        if self._sha256 is None or self._sha256 == self._network.sha256():
            return self._record
        return _without_scores(self._record)

    def save(self, path: AnyPath, *, overwrite: bool = False) -> None:
        """Write it to a .safetensors file, or as generator.safetensors in a folder.

        If the module has been changed, the file's centre of truncation is measured anew.
        """
        network, training = self._network, self._training
        if training is not self._record:
            network = copy.deepcopy(network)
            network.mapping.update_w_avg()
        with torch.random.fork_rng(devices=[]):
            expected = build_generator(self.config).state_dict()
        try:
            check_tensors(network.state_dict(), expected)
        except UserError as error:
            raise UserError(f"the saved generator would not load: {error}") from error
        save_generator(new_model_file(path, GENERATOR_FILE, overwrite), network, training)

    def to_onnx(
        self, path: AnyPath, *, size: AnySize = None, trunc: float = 1.0, overwrite: bool = False
    ) -> None:
        """Write an .onnx file from `z`, and any `class`, to uint8 `pictures`, for any batch.

        A row of z is a seed's `numpy.random.RandomState(seed).randn(n)`: its latent and any noise.
        """
        file, view = checked_path("path", path), self._view(size, None)
        check_onnx(file, overwrite)
        notes = {
            name: str(self._record[name]) for name in ("data", "licence") if name in self._record
        }
        notes |= {"classes": json.dumps(self.classes)} if self.classes else {}
        exporting.write_generator(file, self._network, view, checked_trunc(trunc), notes)

    @property
    def resolution(self) -> int:
        """The side, in pixels, of the pictures that it was trained on."""
        return self._network.config.resolution

    @property
    def channels(self) -> int:
        return self._network.config.channels

    def info(self) -> dict[str, Any]:
        """Its settings, its counts of parameters and the scores in its file."""
        return describe_generator(self._network, self._training)

    def with_noise(
        self,
        *,
        depolarizing: float | None = None,
        readout_error: float | None = None,
        shots: int | None = None,
    ) -> "Generator":
        """The generator with its circuits under this noise. None keeps what it has; 0 is none."""
        noise = {"depolarizing": depolarizing, "readout_error": readout_error, "shots": shots}
        if (network := noisy_generator(self._network, noise)) is self._network:
            return self
        return Generator(network, _without_scores(self._record))

    def generate(
        self,
        seeds: Seeds | None = None,
        *,
        z: AnyArray | None = None,
        w: AnyArray | None = None,
        classes: AnyClasses = None,
        size: AnySize = None,
        trunc: float = 1.0,
        window: Window | None = None,
    ) -> Pixels:
        """One picture for each seed, projection or latent: (pictures, height, width, channels).

        `z` is (pictures, z_dim), and `w` is (pictures, w_dim) or (pictures, num_ws, w_dim).
        """
        view = self._view(size, window)
        count, pictures = asked_pictures(
            self._network, seeds, z, w, classes, view, checked_trunc(trunc)
        )
        return self._collect(pictures, count, view.width, view.height)

    def stream(
        self,
        seeds: Seeds | None = None,
        *,
        z: AnyArray | None = None,
        w: AnyArray | None = None,
        classes: AnyClasses = None,
        size: AnySize = None,
        trunc: float = 1.0,
        window: Window | None = None,
    ) -> Iterator[Pixels]:
        """The pictures of `generate` one by one, for more than memory holds."""
        view = self._view(size, window)
        return asked_pictures(self._network, seeds, z, w, classes, view, checked_trunc(trunc))[1]

    def interpolate(
        self,
        seeds: Seeds,
        steps: int = 9,
        *,
        classes: AnyClasses = None,
        size: AnySize = None,
        trunc: float = 1.0,
        window: Window | None = None,
        space: str | None = None,
        loop: bool = False,
        at: float | None = None,
        compare: bool = False,
    ) -> Pixels:
        """The frames from each seed or projection to the next: (frames, height, width, channels).

        Each stretch has `steps` frames, counting both ends, and neighbouring stretches share one.
        `space` is params (an INR's default), w (otherwise the default) or z. `loop` leads back to
        the start, without repeating it. `compare` puts the plain cross-fade under each frame.
        `at`, from 0 to 1, asks for the one frame that lies so far between two.
        """
        view = self._view(size, window)
        route = checked_route(self._network, seeds, classes, steps, space, loop, trunc, at)
        frames = self._frames(route, view, compare)
        return self._collect(frames, len(route), view.width, view.height * (1 + compare))

    def animate(
        self,
        seeds: Seeds,
        path: AnyPath,
        steps: int | None = None,
        *,
        classes: AnyClasses = None,
        size: AnySize = None,
        trunc: float = 1.0,
        window: Window | None = None,
        space: str | None = None,
        loop: bool = False,
        at: float | None = None,
        compare: bool = False,
        fps: float = films.DEFAULT_FPS,
        overwrite: bool = False,
    ) -> int:
        """Write the frames of `interpolate` as a .png strip, a .gif or an .mp4, and count them.

        `steps` defaults to 9 in a strip and 40 otherwise. Without `overwrite`, the only file that
        it replaces is an earlier interpolation.
        """
        file, view = Path(path).expanduser(), self._view(size, window)
        if steps is None:
            steps = 9 if file.suffix.lower() == ".png" else 40
        route = checked_route(self._network, seeds, classes, steps, space, loop, trunc, at)
        films.check_film(file, len(route), view.width, view.height * (1 + compare), fps)
        check_own([file], films.MAKER, overwrite)
        frames = self._frames(route, view, compare)
        with progress_bar("Rendering", len(route), " frames", iterable=frames) as counted:
            films.write_film(file, counted, fps, loop)
        return len(route)

    def mix(
        self,
        seeds: Seeds,
        donors: Seeds,
        layers: AnyNumbers | None = None,
        *,
        classes: AnyClasses = None,
        size: AnySize = None,
        trunc: float = 1.0,
        window: Window | None = None,
    ) -> Pixels:
        """Each seed with some styles of each donor: (seeds, donors, height, width, channels).

        `layers` are the places of those styles, from 0 to num_ws - 1; by default the first half.
        `classes` is one class for all.
        """
        view, count = self._view(size, window), self.config.num_ws
        layers = checked_places(
            "layers", range(max(count // 2, 1)) if layers is None else layers, count
        )
        own, given = (
            checked_sources(self._network, seeds, classes),
            checked_sources(self._network, donors, classes),
        )
        pictures = editing.mixed(self._network, own, given, layers, view, checked_trunc(trunc))
        return self._table(pictures, (len(own), len(given)), view)

    def directions(self) -> torch.Tensor:
        """The principal directions of w, the strongest first, each one standard deviation long."""
        if self._directions is None or self._sha256:  # A module that is handed out may change.
            self._directions = editing.principal_directions(self._network)
        return self._directions.clone()

    def edit(
        self,
        seeds: Seeds,
        directions: AnyNumbers = 0,
        amounts: float | Iterable[float] = (-2, -1, 0, 1, 2),
        *,
        layers: AnyNumbers | None = None,
        classes: AnyClasses = None,
        size: AnySize = None,
        trunc: float = 1.0,
        window: Window | None = None,
    ) -> Pixels:
        """Each seed, moved along each of `directions()` by each amount of standard deviations.

        The result is (seeds, directions, amounts, height, width, channels). `layers` are the places
        of the styles that move, by default all.
        """
        view, count = self._view(size, window), self.config.num_ws
        layers = checked_places("layers", range(count) if layers is None else layers, count)
        chosen = checked_places("directions", directions, self.config.latent_size)
        lengths, sources = checked_amounts(amounts), checked_sources(self._network, seeds, classes)
        axes = self.directions()[chosen, None]
        moves = (axes * axes.new_tensor(lengths)[:, None]).flatten(0, 1)
        pictures = editing.moved(self._network, sources, moves, layers, view, checked_trunc(trunc))
        return self._table(pictures, (len(sources), len(chosen), len(lengths)), view)

    def project(
        self,
        target: AnyPicture,
        *,
        crop: Crop = "face",
        finetune: bool = False,
        steps: int = 300,
        size: int | None = None,
    ) -> Projection:
        """Find the latent whose picture is nearest to a square of a file, image or array.

        `crop` is "face", "center" or (left, top, right, bottom) in pixels. `finetune` then adjusts
        the INR's parameters too. Each stage takes `steps`. `size` is the side of the comparison.
        """
        network = as_inr(self._network, "projection")
        check_integer("steps", steps, 1, _MAX_STEPS)
        if size is not None:
            check_integer("size", size, self.resolution, projection_file.MAX_SIZE)
        image = framed(checked_picture(target), crop, network)
        size = int(size or max(min(*image.size, _LARGEST_DEFAULT_TARGET), self.resolution))
        square = self._square(image, size)
        code = projection.project(network, square, steps, finetune)
        (result,) = sampling.sample(self._network, [code], View(size, size))
        return Projection(self, code, Match(size, psnr(square, result)), square)

    def upscale(
        self, target: AnyPicture, size: int, *, crop: Crop = "face", steps: int = 100
    ) -> Pixels:
        """A square of a small picture at a larger side, with detail that the generator invents.

        The result, (size, size, channels), reduces to that square. The rest is as in `project`.
        """
        network = as_inr(self._network, "upscaling a picture")
        check_integer("steps", steps, 1, _MAX_STEPS)
        check_integer("size", size, 2, _LARGEST_UPSCALING)
        image = framed(checked_picture(target), crop, network)
        if (side := min(image.size)) >= size:
            raise UserError(
                f"size must be above the {side} px that the cropped picture has, not {size}"
            )
        return upscaling.upscale(network, self._square(image, side), int(size), steps)

    def __repr__(self) -> str:
        kind = self._network.config.name + " front end" * isinstance(self._network, InrGenerator)
        colour = "grey" if self.channels == 1 else "colour"
        classes = f", {len(self.classes)} classes" if self.classes else ""
        return f"<qiren.Generator: {kind}, {self.resolution} px, {colour}{classes}>"

    def _view(self, size: AnySize, window: Window | None) -> View:
        view = checked_view(size, window, self.resolution)
        check_view(self._network, view)
        return view

    def _frames(self, route: interpolation.Route, view: View, compare: bool) -> Iterator[Pixels]:
        frames = interpolation.interpolate(self._network, route, view)
        if not compare:
            return frames
        fades = interpolation.cross_fade(self._network, route, view)
        return map(np.vstack, zip(frames, fades, strict=True))

    def _square(self, image: Image.Image, side: int) -> Pixels:
        square = to_square(image.convert("L") if self.channels == 1 else image, side)
        return square.reshape(side, side, self.channels)

    def _table(self, pictures: Iterator[Pixels], shape: tuple[int, ...], view: View) -> Pixels:
        flat = self._collect(pictures, math.prod(shape), view.width, view.height)
        return flat.reshape(*shape, *flat.shape[1:])

    def _collect(self, pictures: Iterator[Pixels], count: int, width: int, height: int) -> Pixels:
        collected = np.empty((count, height, width, self.channels), np.uint8)
        for index, picture in enumerate(pictures):
            collected[index] = picture
        return collected


def _without_scores(training: Mapping[str, Any]) -> dict[str, Any]:
    return {x: value for x, value in training.items() if x != "results"} | {"changed": True}


def load(path: AnyPath | None = None, device: str | torch.device | None = None) -> Generator:
    """Open a model file, a run folder, hf://owner/name or, without a path, the built-in generator.

    `device` is by default a GPU when there is one.
    """
    network, training = load_snapshot(
        pretrained.FILE if path is None else model_path(path, GENERATOR_FILE)
    )
    return Generator(network.to(choose_device(device)), training)


def load_projection(path: AnyPath, device: str | torch.device | None = None) -> Projection:
    """Open a projection's folder or file. It brings its own `generator`."""
    network, training, code, match = projection_file.load_projection(Path(path).expanduser())
    return Projection(Generator(network.to(choose_device(device)), training), code, match)
