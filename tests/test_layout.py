import ast
import os
import shutil
import subprocess
import sys

import pytest

from qiren.cli import commands

# A folder imports only itself and those after it.
ORDER = ["qiren", "training", "metrics", "networks", "quantum", "torch_utils", "dnnlib"]


def imported_names(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize("folder", ORDER[1:])
def test_a_folder_imports_only_those_below_it(repository, folder):
    allowed = ORDER[ORDER.index(folder) :]
    files = list((repository / folder).rglob("*.py"))
    assert files
    for path in files:
        for name in imported_names(path):
            top, second, *_ = [*name.split("."), ""]
            assert top not in ORDER or (top == "qiren" and second in allowed), f"{path}: {name}"
            assert (folder, top) != ("dnnlib", "torch"), path


def sources(repository):
    return [path for folder in ORDER for path in (repository / folder).rglob("*.py")]


def test_commands_are_short_and_only_the_command_line_imports_them(repository):
    folder = repository / "qiren" / "commands"
    for path in sources(repository):
        if path.parent == folder:
            assert len(path.read_text(encoding="utf-8").splitlines()) <= 160, path
        elif path != repository / "qiren" / "cli.py":
            for name in imported_names(path):
                assert not name.startswith(("qiren.commands", "click")), f"{path}: {name}"


def test_no_product_imports_another_and_what_they_share_imports_none(repository):
    products, seen = {"gan", "signal", "autoencoder"}, set()
    for path in sources(repository):
        top, *below = path.relative_to(repository).parts
        if top != "qiren":
            seen.add((top, below[0]))
            for name in imported_names(path):
                parts = name.split(".")
                if parts[:2] in (["qiren", "training"], ["qiren", "networks"]):
                    assert top != "metrics", f"{path}: {name}"
                    assert parts[2] not in products - {below[0]}, f"{path}: {name}"
    assert seen >= {(top, product) for top in ("training", "networks") for product in products}


@pytest.mark.parametrize("command", [[], *([name] for name in commands.commands)])
def test_help_imports_nothing_heavy(repository, command):
    python = [sys.executable, "-X", "importtime", "-m", "qiren"]
    done = subprocess.run([*python, *command, "--help"], cwd=repository, capture_output=True)
    assert done.returncode == 0 and b"Usage:" in done.stdout
    imported = {line.split()[-1] for line in done.stderr.decode().splitlines()}
    assert "click" in imported
    assert not imported & {"torch", "numpy", "PIL", "matplotlib"}


@pytest.mark.slow
def test_an_installed_copy_works_beside_a_users_own_modules(repository, tmp_path):
    source, site, home = tmp_path / "source", tmp_path / "site", tmp_path / "home"
    for folder in ORDER:
        shutil.copytree(repository / folder, source / folder, symlinks=True)
    for name in ("setup.py", "pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(repository / name, source)
    pip = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--no-build-isolation"]
    subprocess.run([*pip, "--no-index", "--target", site, source], check=True)

    def modules(root):
        return {path.relative_to(root) for path in root.rglob("*.py")}

    assert {path.parts[0] for path in modules(site)} == {"qiren"}
    for folder in ORDER[1:]:
        assert modules(site / "qiren" / folder) == modules(repository / folder)

    (metadata,) = site.glob("qiren-*.dist-info")
    assert "Apache-2.0 AND LicenseRef-CelebA" in (metadata / "METADATA").read_text(encoding="utf-8")
    assert (metadata / "licenses" / "qiren" / "pretrained" / "LICENSE").is_file()

    home.mkdir()
    for folder in ORDER[1:]:
        (home / f"{folder}.py").write_text("raise SystemExit('the user module was imported')")
    options = {"cwd": home, "env": os.environ | {"PYTHONPATH": f"{home}{os.pathsep}{site}"}}
    train = [site / "bin" / "qiren", "train", "--device=cpu", "--outdir=run", "--kimg=0.01"]
    subprocess.run(train, check=True, **options)
    script = "import qiren; qiren.load('run').generate(0); qiren.load(); print(qiren.__file__)"
    printed = subprocess.check_output([sys.executable, "-c", script], text=True, **options)
    assert printed.startswith(str(site))
    script = "import qiren, torch; qiren.ReuploadingCircuit(1, backend='native')(torch.ones(1))"
    subprocess.run([sys.executable, "-c", script], check=True, **options)
