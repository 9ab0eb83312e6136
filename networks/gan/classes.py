"""Choosing a conditional generator's classes: by name, by number or by their frequencies."""

import numbers
from collections.abc import Sequence

import torch
from torch import Tensor

from qiren.dnnlib.errors import UserError
from qiren.networks.gan.config import GeneratorConfig
from qiren.networks.gan.generator import Seed, latents


def class_number(config: GeneratorConfig, given: object) -> int:
    """The place of a class among the generator's. Where all names are numerals, only they count."""
    names = config.classes
    if not names:
        raise UserError("this generator has no classes; one that was trained with --cond 1 has")
    text = str(given) if isinstance(given, str | numbers.Integral) else ""
    if text in names:
        number = names.index(text)
    elif text.isdecimal() and int(text) < len(names) and not all(map(str.isdecimal, names)):
        number = int(text)
    else:
        shown = ", ".join(map(repr, names[:12])) + ", ..." * (len(names) > 12)
        raise UserError(f"{given!r} is none of this generator's classes: {shown}")
    if not config.class_counts[number]:
        raise UserError(f"this generator saw no picture of the class {names[number]!r}")
    return number


def trained_classes(config: GeneratorConfig) -> list[int]:
    return [number for number, count in enumerate(config.class_counts) if count]


def classes_of_seeds(
    config: GeneratorConfig, seeds: Sequence[Seed], counts: Sequence[int] | None = None
) -> list[int]:
    """A class for each seed, as often as in `counts`, which are by default the training data's."""
    after_noise = latents(seeds, config.latent_size + config.noise_size + 1)[:, -1].double()
    totals = torch.tensor(counts or config.class_counts, device="cpu").cumsum(0)
    places = (torch.special.ndtr(after_noise) * totals[-1]).long().minimum(totals[-1] - 1)
    return torch.searchsorted(totals, places, right=True).tolist()


def class_shares(config: GeneratorConfig) -> Tensor:
    """The weights, (c_dim,), that stand in for a class that is not known."""
    return torch.tensor(config.class_counts) / sum(config.class_counts)
