"""Installs the top-level folders inside the qiren package. All else is in pyproject.toml."""

from setuptools import find_packages, setup

# Under their bare names, these would clash with users' files and with other packages.
FOLDERS = ["training", "metrics", "networks", "quantum", "torch_utils", "dnnlib"]
PACKAGE_DIR = {"qiren": "qiren"} | {f"qiren.{folder}": folder for folder in FOLDERS}
INNER = {f"{name}.{x}" for name, folder in PACKAGE_DIR.items() for x in find_packages(folder)}

setup(packages=sorted({*PACKAGE_DIR, *INNER}), package_dir=PACKAGE_DIR)
