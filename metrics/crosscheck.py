"""A check of our pipeline against torch-fidelity and clean-fid, on the same files and weights."""

import shutil
import tempfile
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from torch import Tensor

from qiren.dnnlib.cache import file_sha256
from qiren.dnnlib.data.formats import open_pictures
from qiren.dnnlib.data.reader import PictureReader
from qiren.dnnlib.errors import UserError
from qiren.dnnlib.media.pictures import to_image
from qiren.metrics import picture_sets
from qiren.metrics.evaluator import Evaluator
from qiren.metrics.features.backbones import Tensors
from qiren.metrics.features.extractor import Extractor
from qiren.metrics.features.weights import TORCHSCRIPT_SHA256, Weights
from qiren.metrics.protocol import Protocol
from qiren.metrics.reference import Reference

TOLERANCE = 1e-4
_SIDE = 32
_CPU = torch.device("cpu")  # For the libraries, which leave a GPU's TF32 rounding on.


@dataclass(frozen=True)
class Comparison:
    metric: str
    library: str
    ours: float
    theirs: float

    @property
    def error(self) -> float:
        return abs(self.ours - self.theirs) / abs(self.theirs)


def crosscheck(
    weights: Weights, torchscript: Path | None, count: int, device: torch.device
) -> Iterator[Comparison]:
    """Score `count` pieces of one photograph against as many of another, in each program."""
    if torchscript is not None and file_sha256(torchscript) != TORCHSCRIPT_SHA256:
        raise UserError(
            f"{torchscript} is not NVIDIA's inception-2015-12-05.pt (its SHA-256 differs), and no "
            "other TorchScript file is run"
        )
    extractor = Extractor(weights, device)
    # The libraries call what torch and Pillow have deprecated.
    with tempfile.TemporaryDirectory() as name, warnings.catch_warnings(action="ignore"):
        scratch = Path(name)
        samples, reals = _write_pictures(scratch, count)
        ours = _by_qiren(samples, reals, extractor)

        tensors = weights.read()
        torch.save(tensors, scratch / "tensors.pth")  # torch-fidelity would unpickle anything.
        for metric, value in _by_torch_fidelity(samples, reals, scratch / "tensors.pth", count):
            yield Comparison(metric, "torch-fidelity", ours[metric], value)
        value = _by_clean_fid(samples, reals, "clean", clean_fids_own_network(tensors))
        yield Comparison("clean_fid", "clean-fid, PyTorch network", ours["clean_fid"], value)

        if torchscript is not None:
            from cleanfid.inception_torchscript import InceptionV3W

            shutil.copyfile(torchscript, scratch / "inception-2015-12-05.pt")
            for metric, mode in (("fid", "legacy_tensorflow"), ("clean_fid", "clean")):
                network = InceptionV3W(name, download=False, resize_inside=mode != "clean")
                value = _by_clean_fid(samples, reals, mode, network)
                yield Comparison(metric, "clean-fid, TorchScript network", ours[metric], value)


def _write_pictures(scratch: Path, count: int) -> tuple[Path, Path]:
    from skimage import data

    random = np.random.RandomState(0)
    folders = scratch / "samples", scratch / "reals"
    for folder, photo in zip(
        folders, (data.coffee()[::3, ::3], data.astronaut()[::3, ::3]), strict=True
    ):
        folder.mkdir()
        for index in range(count):
            top, left = (random.randint(length - _SIDE) for length in photo.shape[:2])
            to_image(photo[top : top + _SIDE, left : left + _SIDE]).save(folder / f"{index}.png")
    return folders


def _by_qiren(samples: Path, reals: Path, extractor: Extractor) -> dict[str, float]:
    with open_pictures(samples) as sample_files, open_pictures(reals) as real_files:
        protocol = Protocol(metrics=("fid", "clean_fid", "kid"), samples=len(sample_files))
        real_set = picture_sets.in_files(PictureReader(real_files), _SIDE)
        # Not through the cache: a check has to compute.
        summaries = extractor.summarise(
            real_set, protocol.resizings, keep_rows=True, title="Real features"
        )
        reference = Reference(summaries=summaries, sha256=real_set.sha256)
        evaluator = Evaluator(protocol, extractor, reference)
        results = evaluator.score(picture_sets.in_files(PictureReader(sample_files), _SIDE))
    return {result.measure: result.value for result in results}


def _by_torch_fidelity(
    samples: Path, reals: Path, weights: Path, count: int
) -> list[tuple[str, float]]:
    import torch_fidelity

    scores = torch_fidelity.calculate_metrics(
        input1=str(samples),
        input2=str(reals),
        fid=True,
        kid=True,
        kid_subsets=1,
        kid_subset_size=count,
        feature_extractor_weights_path=str(weights),
        batch_size=8,
        save_cpu_ram=True,  # No worker processes.
        cuda=False,
        cache=False,
        verbose=False,
    )
    keys = {"fid": torch_fidelity.KEY_METRIC_FID, "kid": torch_fidelity.KEY_METRIC_KID_MEAN}
    return [(metric, scores[key]) for metric, key in keys.items()]


def clean_fids_own_network(tensors: Tensors) -> Callable[[Tensor], Tensor]:
    """clean-fid's second port of the Inception graph, fed as its TorchScript one is."""
    from cleanfid import inception_pytorch

    # It has no way to take weights other than by downloading them.
    with mock.patch.object(inception_pytorch, "load_state_dict_from_url", return_value=tensors):
        network = inception_pytorch.InceptionV3(resize_input=False, normalize_input=False).eval()
    return lambda images: network((images - 128) / 128)[0].flatten(1)


def _by_clean_fid(
    samples: Path, reals: Path, mode: str, network: Callable[[Tensor], Tensor]
) -> float:
    from cleanfid.fid import get_files_features
    from torch_fidelity import KEY_METRIC_FID, metric_fid

    options = {"num_workers": 0, "batch_size": 8, "device": _CPU, "mode": mode, "verbose": False}
    features = [
        get_files_features(sorted(folder.iterdir()), network, **options)
        for folder in (samples, reals)
    ]
    # clean-fid's own last step fails from SciPy 1.18 on.
    statistics = (metric_fid.fid_features_to_statistics(torch.tensor(rows)) for rows in features)
    return metric_fid.fid_statistics_to_metric(*statistics, verbose=False)[KEY_METRIC_FID]
