"""The generators of Tables 2 and A2, and where each departs from the paper's."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from qiren.experiments import published
from qiren.networks.gan.config import BATCH_NORM, InrConfig
from qiren.networks.gan.generator import build_generator
from qiren.training.gan.overrides import resolve
from qiren.training.gan.presets import PRESETS


@dataclass(frozen=True, kw_only=True)
class GanRow:
    """One generator's row in a table.

    `central` rows bear on the paper's main claim: QIREN, its nearest rival and the controls.
    """

    name: str
    flags: Mapping[str, Any]
    difference: str
    published: float | None = None
    central: bool = False


_EXACT_STATISTICS = "Exact grid statistics for BatchNorm's running ones"
_AUTHORS_ACTIVATIONS = {"Tanh": "tanh", "ReLU": "lrelu", "SIREN": "sine"}


def front_ends(preset: str, data_set: str) -> list[GanRow]:
    """The rows that compare front ends, in which one thing changes.

    The paper's Tanh, ReLU and SIREN are other networks, which join them under the paper's recipe.
    """
    known = published.FRONT_ENDS[data_set]
    authors = [
        GanRow(
            name=name,
            flags={"generator": BATCH_NORM, "frontend": "none", "activation": activation},
            difference="Statistics measured at the end for BatchNorm's running ones",
            published=known[name.lower()],
        )
        for name, activation in _AUTHORS_ACTIVATIONS.items()
    ]
    swapped = [
        GanRow(
            name=f"{name} front end",
            flags={"frontend": name.lower()},
            difference=f"Control: QIREN's network, with a {name} layer for its circuits",
        )
        for name in _AUTHORS_ACTIVATIONS
    ]
    config = PRESETS[preset].settings.generator
    assert isinstance(config, InrConfig)
    side = 2 * config.frontend.circuit.uploads + 1
    frozen = "None" if preset == "paper" else "More than its 6 frequencies"
    central = [
        ("ReLU + RFF", {"frontend": "rff"}, frozen, known["rff"]),
        ("QIREN", {}, _EXACT_STATISTICS, known["qiren"]),
        (
            "Learned Fourier features",
            {"frontend": "lff"},
            "Control: RFF's frequencies, trained",
            None,
        ),
        (
            "QIREN, no entanglers",
            {"entangler": "none"},
            f"Control: only the measured qubit acts, so a feature has {side} Fourier terms",
            None,
        ),
        (
            "Circuits' Fourier series",
            {"frontend": "circuit-series"},
            f"Control: a circuit's {side**2} terms, with free coefficients",
            None,
        ),
    ]
    return [
        *(authors if preset == "paper" else []),
        *swapped,
        *(
            GanRow(name=name, flags=flags, difference=difference, published=value, central=True)
            for name, flags, difference, value in central
        ),
    ]


def generators(preset: str) -> list[GanRow]:
    rows: dict[str, tuple[str, dict[str, Any], str]] = {
        "full": ("Full modulation", {"frontend_width": 8, "rank": None}, _EXACT_STATISTICS),
        "fmm": ("FMM", {"frontend_width": 8}, _EXACT_STATISTICS),
        "circuits": ("FMM, 32 circuits", {"frontend_width": 32}, _EXACT_STATISTICS),
        "uploads": (
            "FMM, 32 circuits, 3 uploads",
            {"frontend_width": 32, "uploads": 3},
            f"{_EXACT_STATISTICS}; the paper gives no number of uploads, and 3 fit its size",
        ),
    }
    inrs = [
        GanRow(
            name=name,
            flags={"uploads": 2} | flags,
            difference=difference,
            published=published.GENERATORS[key],
            central=key == "fmm",
        )
        for key, (name, flags, difference) in rows.items()
    ]
    return [*inrs, _convolutional(preset, like=inrs[-1])]


def _convolutional(preset: str, like: GanRow) -> GanRow:
    """The row of StyleGAN2's convolutional generator.

    The paper's size goes with its INRs. Beside a preset's own, it takes their size.
    """
    flags: dict[str, Any] = {"generator": "stylegan2"}
    difference = "The paper gives no widths; 96 channels match its count"
    if preset != "paper":
        own, wanted = PRESETS[preset].settings.generator, _count(preset, like.flags)
        flags |= {"latent_size": own.latent_size, "mapping_layers": own.mapping_layers}
        flags["generator_width"] = width = min(
            range(8, 161, 4),
            key=lambda x: abs(_count(preset, flags | {"generator_width": x}) - wanted),
        )
        difference = f"Not 1.38M parameters: the INRs' mapping network, and {width} channels"
    known = published.GENERATORS["stylegan2"]
    return GanRow(name="StyleGAN2", flags=flags, difference=difference, published=known)


def _count(preset: str, flags: Mapping[str, Any]) -> int:
    return build_generator(resolve(PRESETS[preset], flags).generator).count_parameters()
