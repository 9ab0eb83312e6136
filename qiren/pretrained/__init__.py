"""The generator that comes with the package. Its terms are in LICENSE, beside this file."""

from pathlib import Path

FILE = Path(__file__).with_name("celebahq128.safetensors")
