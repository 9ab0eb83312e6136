"""A trained generator and its projections, as Python programs use them."""

import copy
import io
import math
import os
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
    checked_latents,
    checked_picture,
    checked_places,
    checked_trunc,
    checked_view,
    new_model_file,
)
from qiren.api.descriptions import describe_generator
from qiren.api.framing import Crop, framed
from qiren.dnnlib.bars import progress_bar
from qiren.dnnlib.errors import MAX_SEED, UserError, check_integer
from qiren.dnnlib.media import films
from qiren.dnnlib.media.pictures import Pixels, resize, to_image, to_square
from qiren.dnnlib.outputs import check_own
from qiren.metrics.signals import psnr
from qiren.networks.gan import editing, interpolation, projection_file, sampling
from qiren.networks.gan.classes import class_number
from qiren.networks.gan.config import GeneratorConfig
from qiren.networks.gan.generator import GeneratorModule, build_generator
from qiren.networks.gan.inr_generator import InrGenerator, as_inr, noisy_generator
from qiren.networks.gan.model_file import (
    GENERATOR_FILE,
    PROJECTION_FILE,
    load_snapshot,
    save_generator,
)
from qiren.networks.gan.projection_file import Match
from qiren.networks.gan.rendering import View, Window, check_view
from qiren.networks.storage import check_tensors
from qiren.torch_utils.devices import choose_device
from qiren.training.gan import projection, upscaling

_LARGEST_DEFAULT_TARGET = 128
_SHOWN_SIZE = 256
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
        seeds: "Seeds | None" = None,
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
        count, pictures = self._pictures(seeds, z, w, classes, view, checked_trunc(trunc))
        return self._collect(pictures, count, view.width, view.height)

    def stream(
        self,
        seeds: "Seeds | None" = None,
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
        return self._pictures(seeds, z, w, classes, view, checked_trunc(trunc))[1]

    def interpolate(
        self,
        seeds: "Seeds",
        steps: int = 9,
        *,
        classes: AnyClasses = None,
        size: AnySize = None,
        trunc: float = 1.0,
        window: Window | None = None,
        space: str | None = None,
        loop: bool = False,
        compare: bool = False,
    ) -> Pixels:
        """The frames from each seed or projection to the next: (frames, height, width, channels).

        Each stretch has `steps` frames, counting both ends, and neighbouring stretches share one.
        `space` is params (an INR's default), w (otherwise the default) or z. `loop` leads back to
        the start, without repeating it. `compare` puts the plain cross-fade under each frame.
        """
        view = self._view(size, window)
        route = self._route(seeds, classes, steps, space, loop, trunc)
        frames = self._frames(route, view, compare)
        return self._collect(frames, len(route), view.width, view.height * (1 + compare))

    def animate(
        self,
        seeds: "Seeds",
        path: AnyPath,
        steps: int | None = None,
        *,
        classes: AnyClasses = None,
        size: AnySize = None,
        trunc: float = 1.0,
        window: Window | None = None,
        space: str | None = None,
        loop: bool = False,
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
        route = self._route(seeds, classes, steps, space, loop, trunc)
        films.check_film(file, len(route), view.width, view.height * (1 + compare), fps)
        check_own([file], films.MAKER, overwrite)
        frames = self._frames(route, view, compare)
        with progress_bar("Rendering", len(route), " frames", iterable=frames) as counted:
            films.write_film(file, counted, fps, loop)
        return len(route)

    def mix(
        self,
        seeds: "Seeds",
        donors: "Seeds",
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
        own, given = self._sources(seeds, classes), self._sources(donors, classes)
        pictures = editing.mixed(self._network, own, given, layers, view, checked_trunc(trunc))
        return self._table(pictures, (len(own), len(given)), view)

    def directions(self) -> torch.Tensor:
        """The principal directions of w, the strongest first, each one standard deviation long."""
        return editing.principal_directions(self._network)

    def edit(
        self,
        seeds: "Seeds",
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
        lengths, sources = checked_amounts(amounts), self._sources(seeds, classes)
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
    ) -> "Projection":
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

    def _pictures(
        self,
        seeds: "Seeds | None",
        z: AnyArray | None,
        w: AnyArray | None,
        classes: AnyClasses,
        view: View,
        trunc: float,
    ) -> tuple[int, Iterator[Pixels]]:
        """The number of pictures, and the pictures."""
        network = self._network
        if sum(x is not None for x in (seeds, z, w)) != 1:
            raise UserError("give one of seeds, z and w")
        if seeds is not None:
            sources = self._sources(seeds, classes)
            return len(sources), sampling.sample(network, sources, view, trunc)
        if w is not None:
            if classes is not None or trunc != 1:
                raise UserError("classes and trunc decide the w of a latent, and this w is given")
            styles = checked_latents("w", w, network.w_dim, network.num_ws)
        else:
            rows, c = checked_latents("z", z, network.z_dim), None
            if classes is not None:
                places, labels = self._paired(len(rows), classes)
                rows, c = rows[places], torch.tensor(labels, dtype=torch.int64)
            elif network.c_dim:
                raise UserError("this generator is conditional, so z needs classes")
            with torch.no_grad():
                styles = network.mapping(rows, c, trunc)
        return len(styles), sampling.sample_styles(network, styles, view)

    def _paired(self, count: int, classes: AnyClasses) -> tuple[list[int], list[int]]:
        """The place among `count` seeds and the class of each picture. One of either serves all."""
        given = classes.tolist() if isinstance(classes, np.ndarray | torch.Tensor) else classes
        listed = given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
        labels = [class_number(self.config, label) for label in listed]
        if 1 not in (count, len(labels)) and count != len(labels):
            raise UserError(f"give one class, or one for each of the {count}, not {len(labels)}")
        places = [0] * len(labels) if count == 1 else list(range(count))
        return places, labels * len(places) if len(labels) == 1 else labels

    def _sources(self, seeds: "Seeds", classes: AnyClasses) -> list[sampling.Source]:
        if isinstance(seeds, np.ndarray | torch.Tensor):
            seeds = seeds.tolist()
        if isinstance(seeds, str | os.PathLike):
            raise UserError(
                f"seeds must be numbers, or results of qiren.load_projection: {seeds!r}"
            )
        sources: list[sampling.Source] = []
        for seed in seeds if isinstance(seeds, Iterable) else [seeds]:
            if not isinstance(seed, Projection):
                check_integer("a seed", seed, 0, MAX_SEED)
                sources.append(seed)
            elif self._network.is_copy_of(seed.generator._network):
                sources.append(seed._code)
            else:
                raise UserError(
                    "a projection goes only with the generator that it was made with; "
                    "use that one, which it holds, or project its picture again"
                )
        if classes is None:
            return sources
        numbers = [x for x in sources if not isinstance(x, tuple)]
        if len(numbers) < len(sources):
            raise UserError("a class applies to seeds, and would leave a projection as it is")
        places, labels = self._paired(len(numbers), classes)
        return list(map(sampling.Labelled, (numbers[place] for place in places), labels))

    def _route(
        self,
        seeds: "Seeds",
        classes: AnyClasses,
        steps: int,
        space: str | None,
        loop: bool,
        trunc: float,
    ) -> interpolation.Route:
        stops, trunc = self._sources(seeds, classes), checked_trunc(trunc)
        if space is None:
            space = "params" if isinstance(self._network, InrGenerator) else "w"
        route = interpolation.Route(stops=stops, steps=steps, space=space, loop=loop, trunc=trunc)
        interpolation.check_route(self._network, route)
        return route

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


class Projection:
    """A picture's place in a generator. It goes wherever a seed does.

    `psnr` is in decibels, at a side of `size`. `target` is the square that was matched, and is None
    after `qiren.load_projection`, since the file does not hold it.
    """

    def __init__(
        self, generator: Generator, code: sampling.Code, match: Match, target: Pixels | None = None
    ) -> None:
        self.generator, self._code, self.target = generator, code, target
        self.size, self.psnr = match

    @property
    def w(self) -> torch.Tensor:
        """Its styles, (1, num_ws, w_dim). They draw it as it was before any fine-tuning."""
        return self._code.w.repeat(1, self.generator.config.num_ws, 1).to(
            self.generator._network.device
        )

    def side_by_side(self) -> Pixels:
        """The target, if it is known, and then the result, both enlarged."""
        (result,) = self.generator.generate(self, size=_SHOWN_SIZE)
        if self.target is None:
            return result
        return np.hstack([resize(self.target, _SHOWN_SIZE, _SHOWN_SIZE), result])

    def save(self, path: AnyPath, *, overwrite: bool = False) -> None:
        """Write it to a .safetensors file, or as projection.safetensors in a folder.

        Without `overwrite`, the only file that it replaces is another projection.
        """
        file = new_model_file(path, PROJECTION_FILE, overwrite=True)
        network, training = (
            as_inr(self.generator._network, "projection"),
            self.generator._training,
        )
        projection_file.save_projection(
            file, network, training, self._code, Match(self.size, self.psnr), overwrite
        )

    def __repr__(self) -> str:
        kind = "fine-tuned" if self._code.offsets else "latent only"
        return f"<qiren.Projection: {kind}, {self.psnr:.1f} dB at {self.size} px>"

    def _repr_png_(self) -> bytes:
        """What a notebook shows."""
        content = io.BytesIO()
        to_image(self.side_by_side()).save(content, format="PNG")
        return content.getvalue()


Seeds = int | Projection | Iterable[int | Projection]


def load(path: AnyPath | None = None, device: str | torch.device | None = None) -> Generator:
    """Open a model file, a run folder or, without a path, the built-in generator of faces.

    `device` is by default a GPU when there is one.
    """
    network, training = load_snapshot(pretrained.FILE if path is None else Path(path).expanduser())
    return Generator(network.to(choose_device(device)), training)


def load_projection(path: AnyPath, device: str | torch.device | None = None) -> Projection:
    """Open a projection's folder or file. It brings its own `generator`."""
    network, training, code, match = projection_file.load_projection(Path(path).expanduser())
    return Projection(Generator(network.to(choose_device(device)), training), code, match)
