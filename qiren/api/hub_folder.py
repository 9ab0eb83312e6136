"""A generator's folder for the Hugging Face hub: the model, samples and a model card."""

import re
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from qiren import pretrained
from qiren.api.descriptions import describe_file
from qiren.api.generator import Generator
from qiren.dnnlib.errors import UserError
from qiren.dnnlib.files import atomic_write
from qiren.dnnlib.media.pictures import tile, write_png
from qiren.dnnlib.outputs import GRID, check_free
from qiren.networks.gan.model_file import GENERATOR_FILE, load_generator, load_snapshot

_CARD, _SAMPLES, _LICENCE = "README.md", "samples.png", "LICENSE"
_ROWS, _COLUMNS, _SIDE = 4, 8, 128
_CLASSES_SHOWN = 100
_NO_TERMS = (
    "No licence is stated. A model is usually bound by the terms of its training data, "
    "and those of CelebA-HQ and FFHQ allow non-commercial use only."
)


def write_hub_folder(
    network: Path, folder: Path, licence: str | None, data: str | None, overwrite: bool
) -> None:
    """`licence` is an identifier of the hub's, and `data` says what the model was trained on."""
    from huggingface_hub import ModelCardData

    module, training = load_snapshot(network)
    if licence and "licence" in training:
        raise UserError(f"this model has its terms already: {training['licence']}")
    if licence and not re.fullmatch(r"[a-z0-9][a-z0-9.+-]*", licence):
        raise UserError(f"--license takes an identifier such as cc-by-nc-4.0, not {licence!r}")
    check_free(folder, [GENERATOR_FILE, _CARD, _SAMPLES, _LICENCE], overwrite)
    # The file takes its terms and its run's scores wherever it goes.
    training |= {name: x for name, x in (("licence", licence), ("data", data)) if x}
    generator = Generator(module, training | {"results": describe_file(network)["scores"]})
    side = _SIDE if module.takes_coordinates else module.img_resolution
    samples = tile(generator.generate(range(_ROWS * _COLUMNS), size=side), _COLUMNS)
    header = ModelCardData(
        license=licence or ("other" if "licence" in training else "unknown"),
        library_name="qiren",
        pipeline_tag=None if generator.classes else "unconditional-image-generation",
        tags=["gan", "qiren"],
    )

    generator.save(folder / GENERATOR_FILE, overwrite=True)
    write_png(folder / _SAMPLES, samples, GRID)
    own_terms, copy = pretrained.FILE.with_name(_LICENCE), folder / _LICENCE
    if module.is_copy_of(load_generator(pretrained.FILE)):
        shutil.copy(own_terms, copy)
    elif copy.is_file() and copy.read_bytes() == own_terms.read_bytes():
        copy.unlink()  # It is of the model that this one replaces.
    with atomic_write(folder / _CARD) as file:
        file.write(f"---\n{header.to_yaml()}\n---\n\n{_card(generator, side)}".encode())


def _card(generator: Generator, side: int) -> str:
    info = generator.info()
    training, resolution = info["training"], generator.resolution
    facts: dict[str, Any] = {
        "Generator": generator.config.name,
        "Parameters": f"{info['parameters']['total']:,}",
        "Pictures": f"{resolution} px, {'grey' if generator.channels == 1 else 'colour'}",
        "Classes": ", ".join(generator.classes[:_CLASSES_SHOWN])
        + ", ..." * (len(generator.classes) > _CLASSES_SHOWN),
        "Training data": training.get("data", "Not stated"),
        "Preset": training.get("preset"),
        "Thousands of images seen": training.get("kimg"),
    }
    scores = "It has not been scored."
    if info["scores"]:
        scores = _table("Metric", {name: f"{x:.4g}" for name, x in info["scores"].items()}) + (
            "\n\nA name states the measure, the samples and the features. "
            "Only `fid50k_full` is the FID of published tables."
        )
    return f"""# A QIREN generator

This is a GAN's generator, made with QIREN. Its file holds tensors and text, and runs no code.

![Samples]({_SAMPLES})

*Seeds 0-{_ROWS * _COLUMNS - 1} at {side} px, without truncation.*

{_table("Property", facts)}

## Use

With this repository's name in the place of OWNER/NAME:

    qiren generate --network hf://OWNER/NAME --seeds 0-63 --grid --outdir out

## Scores

{scores}

## Terms

{_escaped(training["licence"]) if "licence" in training else _NO_TERMS}

Its pictures have the biases of its training data, and may resemble pictures in it.
"""


def _table(title: str, rows: Mapping[str, Any]) -> str:
    lines = (f"| {_escaped(name)} | {_escaped(x)} |" for name, x in rows.items() if x)
    return "\n".join([f"| {title} | Value |", "|---|---|", *lines])


def _escaped(value: object) -> str:
    """Text that Markdown shows as it is, on one line."""
    return re.sub(r"[\\`*_\[\]<>|&#~$!]", r"\\\g<0>", " ".join(str(value).split()))
