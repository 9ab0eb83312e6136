"""Finding a face in a photo, and framing it as some aligned examples frame theirs.

scikit-image's cascade gives rough places. Each is then shifted, scaled and turned until it
correlates best with the examples' mean. It counts as a face if the cascade then agrees many times
over, and its gradients' directions (Dalal and Triggs 2005) are like the examples'.
"""

import cmath
import functools
import math
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from skimage import data, feature
from torch import Tensor
from torch.nn import functional

from qiren.dnnlib.media.pictures import Pixels, to_image

TEMPLATE_SIDE = 48
_SEARCH_SIDES = (640, 1600)  # Of the photo's longer side. The cascade needs a face of 24 px there.
_LEAST_SEARCH_SIDE = 160
_TILTS = (0, -20, 20)  # In degrees. The cascade itself allows about ten.
_MAX_CANDIDATES = 32
_LEAST_LIKENESS = 0.2  # The correlation, times the likeness of the gradients.
_CHECK_SIDE, _LEAST_VOTES = 64, 8
_EXAMPLES_CHECKED = 16
_MAX_CROP_SIDE = 4096
_STEPS = 40


class Frame(NamedTuple):
    """A square in a photo: its centre and side in pixels, and its clockwise angle in radians."""

    x: float
    y: float
    side: float
    angle: float = 0.0

    @classmethod
    def central(cls, photo: Image.Image) -> "Frame":
        return cls(photo.width / 2, photo.height / 2, min(photo.size))

    def is_near(self, other: "Frame") -> bool:
        """Whether the two differ by no more than the faces of an aligned data set do."""
        return (
            math.dist(self[:2], other[:2]) < 0.08 * other.side
            and abs(math.log(self.side / other.side)) < 0.2
            and abs(self.angle - other.angle) < 0.15
        )


class FaceFinder:
    """A search for faces that are framed as the `examples` are, which have one size."""

    def __init__(self, examples: Pixels) -> None:
        self._cascade = feature.Cascade(data.lbp_frontal_face_cascade_filename())
        template = to_image(examples.mean(0).round().astype(np.uint8))
        small = template.resize((TEMPLATE_SIDE,) * 2, Image.Resampling.LANCZOS)
        self._pattern = _pattern(_grey(small))
        boxes = self._boxes(template.resize((_LEAST_SEARCH_SIDE,) * 2), 0)
        self._box = max(boxes, key=lambda box: box.side, default=None)
        self._examples = examples

    @property
    def knows_faces(self) -> bool:
        """Whether the examples are faces at all."""
        checked = map(to_image, self._examples[:_EXAMPLES_CHECKED])
        faces = [self._shows_face(x, Frame.central(x)) for x in checked]
        return 2 * sum(faces) >= len(faces)

    def frames(self, photo: Image.Image) -> list[Frame]:
        """The frame of each face, the largest first. One that is framed already stays as it is."""
        central = Frame.central(photo)
        refined, likeness = self._refined(photo, central)
        is_framed = likeness > _LEAST_LIKENESS and refined.is_near(central)
        if is_framed and self._shows_face(photo, central):
            return [central]
        found = [(refined, likeness)]
        for side in _SEARCH_SIDES:
            found += (self._refined(photo, x) for x in self._candidates(photo, side))
            if (kept := self._faces_among(photo, found)) or side >= max(photo.size):
                break
        if not kept and likeness > _LEAST_LIKENESS / 2 and refined.is_near(central):
            return [central]  # Such a weak likeness is no accident where a face would be.
        frames = (central if frame.is_near(central) else frame for frame in kept)
        return sorted(frames, key=lambda frame: -frame.side)

    def _faces_among(self, photo: Image.Image, found: list[tuple[Frame, float]]) -> list[Frame]:
        kept: list[Frame] = []
        for frame, likeness in sorted(found, key=lambda pair: -pair[1]):
            apart = all(math.dist(frame[:2], x[:2]) > 0.25 * max(frame.side, x.side) for x in kept)
            if likeness > _LEAST_LIKENESS and apart and self._shows_face(photo, frame):
                kept.append(frame)
        return kept

    @functools.cached_property
    def _gradient_model(self) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """The gradients of what is no face, and the direction in which a face lies 1 from them."""
        # Turned and rolled, the examples stand for all else.
        others = (
            to_image(np.roll(np.rot90(x, 1 + i % 3), (7 * i, 11 * i), (0, 1)))
            for i, x in enumerate(self._examples)
        )
        usual = np.mean(list(map(_gradients, others)), 0)
        own = np.mean([_gradients(to_image(x)) for x in self._examples], 0) - usual
        return usual, own / (own @ own + 1e-9)

    def _shows_face(self, photo: Image.Image, frame: Frame) -> bool:
        """Whether the cascade fires many times over, at about the size of the examples' faces."""
        if self._box is None:
            return False
        side = _CHECK_SIDE * self._box.side / _LEAST_SEARCH_SIDE
        least, most = (max(min(round(side * x), _CHECK_SIDE), 24) for x in (0.78, 1.3))
        grey = np.asarray(cut(photo, frame, _CHECK_SIDE).convert("L"))
        sizes = (least, least), (most, most)
        return bool(self._cascade.detect_multi_scale(grey, 1.05, 1, *sizes, _LEAST_VOTES))

    def _candidates(self, photo: Image.Image, longest: int) -> list[Frame]:
        assert self._box
        zoom = min(max(max(photo.size), _LEAST_SEARCH_SIDE), longest) / max(photo.size)
        small, own = _zoomed(photo, zoom), self._box
        # Points are complex numbers here, so that a product turns them.
        offset = (complex(1, 1) * _LEAST_SEARCH_SIDE / 2 - complex(own.x, own.y)) / own.side
        frames = []
        for box in (box for tilt in _TILTS for box in self._boxes(small, tilt)):
            centre = complex(box.x, box.y) + offset * cmath.rect(box.side, box.angle)
            side = box.side * _LEAST_SEARCH_SIDE / own.side
            frames.append(Frame(centre.real / zoom, centre.imag / zoom, side / zoom, box.angle))
        return sorted(frames, key=lambda frame: -frame.side)[:_MAX_CANDIDATES]

    def _boxes(self, picture: Image.Image, tilt: float) -> list[Frame]:
        """The cascade's boxes around faces that lean clockwise by about `tilt` degrees."""
        upright = picture.convert("L").rotate(tilt, Image.Resampling.BILINEAR, expand=True)
        detections = self._cascade.detect_multi_scale(
            np.asarray(upright), 1.15, 1, (24, 24), (min(upright.size),) * 2, 2
        )
        boxes, angle = [], math.radians(tilt)
        for box in detections:
            side = box["width"]
            centre = (
                complex(box["c"], box["r"]) + (complex(side, side) - complex(*upright.size)) / 2
            )
            centre = centre * cmath.rect(1, angle) + complex(*picture.size) / 2
            boxes.append(Frame(centre.real, centre.imag, side, angle))
        return boxes

    @torch.inference_mode(False)
    @torch.enable_grad()
    def _refined(self, photo: Image.Image, start: Frame) -> tuple[Frame, float]:
        """The best frame near `start`, and how like the examples it is: about 0.5 for a face."""
        around = _grey(cut(photo, start._replace(side=2 * start.side), 2 * TEMPLATE_SIDE))

        def correlations(changes: Tensor) -> Tensor:
            x, y, log_scale, angle = changes.T
            grids = _grid(x, y, log_scale.exp() / 2, angle, TEMPLATE_SIDE)
            views = around.expand(len(grids), -1, -1, -1)
            views = functional.grid_sample(views, grids, align_corners=False)
            return _pattern(views) @ self._pattern[0]

        # The cascade's box may be off by an eye's width, from where a climb would go astray.
        shifts, log_scales = torch.linspace(-0.09, 0.09, 7), torch.linspace(-0.15, 0.15, 3)
        tried = torch.cartesian_prod(shifts, shifts, log_scales, torch.zeros(1))
        change = tried[correlations(tried).argmax()].requires_grad_()
        for step in range(_STEPS):
            (likeness,) = correlations(change[None])
            (gradient,) = torch.autograd.grad(likeness, change)
            with torch.no_grad():
                reach = 0.03 * (1 - step / _STEPS) * torch.tensor([0.4, 0.4, 1, 1])
                change += reach * functional.normalize(gradient * reach, dim=0)
        x, y, log_scale, angle = change.tolist()
        centre = complex(start.x, start.y) + complex(x, y) * cmath.rect(start.side, start.angle)
        side = start.side * math.exp(log_scale)
        frame = Frame(centre.real, centre.imag, side, start.angle + angle)
        usual, direction = self._gradient_model
        facial = (_gradients(cut(photo, frame, _CHECK_SIDE)) - usual) @ direction
        return frame, float(likeness.detach()) * max(float(facial), 0)


def cut(photo: Image.Image, frame: Frame, side: int | None = None) -> Image.Image:
    """The frame's content in RGB, by default at its own size. A photo is mirrored at its edges."""
    side = side or max(min(round(frame.side), _MAX_CROP_SIDE), 1)
    reach = 0.75 * frame.side  # Its corners lie within this, at any angle.
    left, top = (
        max(int(min(x, n - 1) - reach), 0) for x, n in zip(frame, photo.size, strict=False)
    )
    right, bottom = (
        min(int(max(x, 0) + reach) + 1, n) for x, n in zip(frame, photo.size, strict=False)
    )
    part = photo.crop((left, top, right, bottom))
    small = _zoomed(part, min(side / frame.side, 1))
    pixels = torch.from_numpy(np.array(small.convert("RGB"))).movedim(2, 0)[None].float()
    x, y, half, angle = torch.tensor([frame.x - left, frame.y - top, frame.side / 2, frame.angle])
    grid = 2 * _grid(x, y, half, angle, side) / torch.tensor(part.size) - 1
    square = functional.grid_sample(pixels, grid, "bicubic", "reflection", align_corners=False)
    return Image.fromarray(square[0].movedim(0, 2).round().clamp(0, 255).byte().numpy())


def _grid(x: Tensor, y: Tensor, reach: Tensor, angle: Tensor, side: int) -> Tensor:
    """The pixel centres of squares that reach so far from (x, y): (N, side, side, 2)."""
    cos, sin = reach * angle.cos(), reach * angle.sin()
    affine = torch.stack([cos, -sin, x, sin, cos, y], dim=-1).view(-1, 2, 3)
    return functional.affine_grid(affine, [len(affine), 1, side, side], align_corners=False)


def _zoomed(picture: Image.Image, zoom: float) -> Image.Image:
    width, height = (max(round(zoom * side), 1) for side in picture.size)
    return picture.resize((width, height), Image.Resampling.LANCZOS, reducing_gap=3)


def _grey(picture: Image.Image) -> Tensor:
    return torch.from_numpy(np.array(picture.convert("L")))[None, None] / 255


def _gradients(square: Image.Image) -> NDArray[np.float64]:
    """The histograms of oriented gradients in a square's middle."""
    grey = np.asarray(square.convert("L").resize((_CHECK_SIDE,) * 2))
    return feature.hog(grey[12:60, 12:52], pixels_per_cell=(4, 4), cells_per_block=(2, 2))


def _pattern(grey: Tensor) -> Tensor:
    """The local contrast of each square's middle, which ignores the lighting, as a unit row."""
    axis = torch.linspace(-1, 1, TEMPLATE_SIDE)

    def blurred(x: Tensor, deviation: float) -> Tensor:
        weights = (-(((axis[:, None] - axis) / deviation) ** 2) / 2).softmax(1)
        return weights @ x @ weights.T

    detail = blurred(grey, 0.03) - blurred(grey, 0.12)
    contrast = detail / (blurred(detail.square(), 0.2) + 1e-4).sqrt()
    middle = (-(((axis / 0.45) ** 2 + ((axis[:, None] - 0.15) / 0.55) ** 2) ** 2)).exp()
    return functional.normalize((contrast * middle).flatten(1))
