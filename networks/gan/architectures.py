"""The two kinds of generator, and telling them apart."""

from typing import Any

from qiren.dnnlib.errors import UserError
from qiren.networks.gan.inr_generator import GeneratorConfig, InrGenerator
from qiren.networks.gan.stylegan2 import ConvConfig, ConvGenerator

AnyConfig = GeneratorConfig | ConvConfig
AnyGenerator = InrGenerator | ConvGenerator


def config_from_json(stored: dict[str, Any]) -> AnyConfig:
    """An INR's names no architecture."""
    return ConvConfig(**stored) if "architecture" in stored else GeneratorConfig.from_json(stored)


def build_generator(config: AnyConfig) -> AnyGenerator:
    return ConvGenerator(config) if isinstance(config, ConvConfig) else InrGenerator(config)


def as_inr(generator: AnyGenerator, purpose: str) -> InrGenerator:
    if isinstance(generator, ConvGenerator):
        config = generator.config
        raise UserError(
            f"{purpose} needs a generator that takes coordinates, and this one is convolutional "
            f"({config.architecture}): it draws whole pictures of {config.resolution} px"
        )
    return generator
