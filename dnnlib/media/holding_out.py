"""Leaving points of a signal out of its fit: those that are masked, drawn at random or unknown."""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from qiren.dnnlib.console import log
from qiren.dnnlib.errors import MAX_SEED, UserError, check_integer
from qiren.dnnlib.media import numbers
from qiren.dnnlib.media.decoding import read_picture_at, upright_rgb
from qiren.dnnlib.media.layout import Layout
from qiren.dnnlib.media.signal_sources import covering
from qiren.dnnlib.media.signals import Mask, Signal


def leaving_out(signal: Signal, mask: Any, share: float, seed: int, cropped: bool) -> Signal:
    """The signal to fit. `mask` is None, a path, an image or an array, and `share` is of the rest.

    A mask may have another shape of picture only if the signal's has been `cropped`.
    """
    check_integer("seed", seed, 0, MAX_SEED)
    unknown = np.isnan(signal.values).any(-1)
    if unknown.any():
        log.warning(f"{unknown.sum():,} points have no value, and are left out.")
    held_out = np.zeros_like(unknown)
    if mask is not None:
        held_out = _read_mask(mask, signal, cropped) & ~unknown
        if not held_out.any():
            raise UserError("the mask leaves nothing out; those points must be white, or true")
    if share:
        rest = np.flatnonzero(~(held_out | unknown))
        count = min(max(round(share * len(rest)), 1), len(rest))
        held_out.flat[np.random.default_rng(seed).choice(rest, count, replace=False)] = True
    masks = {"held_out": held_out, "unknown": unknown}
    changes: dict[str, Any] = {name: x for name, x in masks.items() if x.any()}
    return numbers.scaled(dataclasses.replace(signal, **changes))


def _read_mask(mask: Any, signal: Signal, cropped: bool) -> Mask:
    shape = signal.values.shape[:-1]
    if isinstance(mask, Path):
        if not mask.is_file():
            raise UserError(f"there is no mask at {mask}")
        is_array = mask.suffix.lower() in numbers.ARRAY_SUFFIXES
        mask = numbers.read_numbers(mask, None).values if is_array else read_picture_at(mask)
    if isinstance(mask, Image.Image):
        if len(shape) < 2:
            raise UserError("this signal has no rows and columns, so its mask must be an array")
        mask = _from_picture(upright_rgb(mask), shape[-1], shape[-2], cropped)
    array = numbers.real_array("the mask", mask)
    if signal.coordinates is not None and array.size == shape[0]:
        array = array.reshape(shape)
    if array.shape != shape[-array.ndim :]:
        raise UserError(f"the mask has shape {array.shape}, and the signal's points {shape}")
    return np.broadcast_to(array != 0, shape)


def _from_picture(image: Image.Image, width: int, height: int, cropped: bool) -> Mask:
    """The pixels to which a bright one of the image adds anything, once it has their size."""
    if not cropped and abs(width * image.height - height * image.width) > max(image.size):
        raise UserError(
            f"the mask of {image.width}x{image.height} has another shape than the picture"
        )
    bright = Image.fromarray((np.asarray(image.convert("L")) >= 128).astype(np.float32))
    return covering(bright, Layout(size=(width, height), channels=1))[..., 0] > 0


def filled(signal: Signal) -> Signal:
    """The signal on its layout's grid, with each value from the nearest trained point."""
    from scipy import ndimage, spatial

    layout, left_out = signal.layout, signal.left_out
    if signal.coordinates is not None:
        centres = [(np.arange(side) + 0.5) * 2 / side - 1 for side in layout.shape[:-1]]
        grid = np.stack(np.meshgrid(*centres, indexing="ij")[::-1], axis=-1)
        # Any neighbour within twice the least distance will do, which many axes need.
        _, nearest = spatial.KDTree(signal.coordinates[~left_out]).query(grid, eps=1)
        return Signal(layout, signal.trained[nearest])
    if not left_out.any():
        return signal
    nearest = ndimage.distance_transform_edt(left_out, return_distances=False, return_indices=True)
    return Signal(layout, signal.values[*nearest])
