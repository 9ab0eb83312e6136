import gc
import os
import tracemalloc

import numpy as np
import pytest
import safetensors.torch
import torch
from torch_fidelity.interpolate_compat_tensorflow import interpolate_bilinear_2d_like_tensorflow1x

from qiren.dnnlib.errors import UserError
from qiren.metrics import picture_sets
from qiren.metrics.features import resizing
from qiren.metrics.features import weights as weights_module
from qiren.metrics.features.extractor import Extractor
from qiren.metrics.features.spaces import FEATURES
from qiren.metrics.features.weights import find_weights
from qiren.training.gan.scoring import generated

CPU = torch.device("cpu")


def noise(count, side):
    return np.random.default_rng(0).integers(0, 256, (count, side, side, 3), np.uint8)


@pytest.fixture
def extractor(tiny_features):
    return Extractor(find_weights("inception", None), CPU)


@pytest.fixture
def tensors(extractor):
    return extractor.weights.read()


@pytest.mark.parametrize("side", [1, 25, 32, 299, 512])
def test_tensorflows_resizing_equals_torch_fidelitys(side):
    pictures = noise(2, side)
    images = torch.tensor(pictures).permute(0, 3, 1, 2).float()
    expected = interpolate_bilinear_2d_like_tensorflow1x(images, (299, 299), align_corners=False)
    found = resizing.RESIZERS[resizing.TENSORFLOW](pictures, CPU)
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=0)


@pytest.mark.slow
def test_a_summary_holds_every_pictures_features_across_batches(extractor):
    pictures = picture_sets.in_memory(noise(300, 4))
    keys = [resizing.TENSORFLOW, resizing.CLEAN]
    summaries = extractor.summarise(pictures, keys, keep_rows=True, title="")
    for key in reversed(keys):
        rows = extractor(np.concatenate(list(pictures.batches(0))), key)
        torch.testing.assert_close(summaries[key].gaussian.mean.float(), rows.mean(0))
        torch.testing.assert_close(summaries[key].gaussian.covariance.float(), rows.T.cov())
    torch.testing.assert_close(summaries[resizing.TENSORFLOW].rows, rows)


@pytest.mark.slow
def test_memory_does_not_grow_with_the_samples(extractor, make_generator, monkeypatch):
    # The features that wait to be saved have a cap, which six of them a picture would never reach.
    monkeypatch.setattr("qiren.dnnlib.saved_batches._MOST_UNSAVED_BYTES", 256 * 6 * 4)
    generator = make_generator()

    def bytes_held_at_the_end(count, keep_rows):
        held, passes = [], iter(range(count // extractor._pictures_per_pass, 0, -1))

        def measure(*_):
            if next(passes) == 1:
                gc.collect()
                held.extend(item.nbytes for item in gc.get_objects() if type(item) is torch.Tensor)
                arrays = tracemalloc.DomainFilter(True, np.lib.tracemalloc_domain)
                held.extend(
                    t.size for t in tracemalloc.take_snapshot().filter_traces([arrays]).traces
                )

        samples = generated(generator, count, seed=0)
        tracemalloc.start()
        with extractor._network.register_forward_pre_hook(measure):
            extractor.summarise(samples, [resizing.TENSORFLOW], keep_rows=keep_rows, title="")
        tracemalloc.stop()
        extractor.forget(samples, [resizing.TENSORFLOW])
        return sum(held)

    few = bytes_held_at_the_end(512, False)
    rows = 1024 * 6 * 4
    assert bytes_held_at_the_end(1536, False) < few + rows / 4
    assert bytes_held_at_the_end(1536, True) > few + rows


def test_the_network_runs_without_tf32(extractor):
    def precision():
        return torch.backends.cudnn.conv.fp32_precision

    before, during = precision(), []
    extractor._network.register_forward_hook(lambda *_: during.append(precision()))
    extractor(noise(1, 8), resizing.TENSORFLOW)
    assert (during, precision()) == (["ieee"], before)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("key", resizing.RESIZERS)
def test_a_gpu_gives_the_same_features(extractor, key):
    on_gpu = Extractor(extractor.weights, torch.device("cuda"))
    torch.testing.assert_close(on_gpu(noise(4, 32), key).cpu(), extractor(noise(4, 32), key))


@pytest.mark.parametrize("key", resizing.RESIZERS)
def test_every_tensor_follows_the_device(extractor, key):
    features = Extractor(extractor.weights, torch.device("meta"))(noise(4, 32), key)
    assert (features.device.type, features.shape) == ("meta", (4, 6))


@pytest.mark.parametrize("zipped", [True, False])  # The official file may predate torch's zips.
def test_a_state_dict_is_read_in_both_of_torchs_formats(tensors, tmp_path, zipped):
    torch.save(tensors, tmp_path / "net.pth", _use_new_zipfile_serialization=zipped)
    torch.testing.assert_close(find_weights("inception", tmp_path / "net.pth").read(), tensors)


def test_the_official_file_is_known_under_any_name(extractor, tensors, tmp_path):
    weights = find_weights("inception", extractor.weights.path.rename(tmp_path / "download (1)"))
    assert weights.official
    torch.testing.assert_close(weights.read(), tensors)


def test_a_weights_file_runs_no_code(tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save({"weight": MakesAFolder()}, tmp_path / "net.pth")
    with pytest.raises(UserError, match="not a plain file of tensors"):
        Extractor(find_weights("inception", tmp_path / "net.pth"), CPU)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("features", ["inception", "inception-imagenet", "dinov2-small"])
def test_another_networks_tensors_are_refused(tmp_path, features):
    safetensors.torch.save_file({"weight": torch.ones(3)}, tmp_path / "net.safetensors")
    with pytest.raises(UserError, match="do not fit") as failure:
        Extractor(find_weights(features, tmp_path / "net.safetensors"), CPU)
    assert FEATURES[features].weights.url in str(failure.value)


def test_a_mix_up_of_official_files_is_named(extractor, monkeypatch):
    with pytest.raises(UserError, match="the weights of --features inception"):
        find_weights("inception-imagenet", extractor.weights.path)
    monkeypatch.setattr(weights_module, "TORCHSCRIPT_SHA256", extractor.weights.sha256)
    with pytest.raises(UserError, match="TorchScript"):
        find_weights("inception", extractor.weights.path)


def test_resnet18_gives_timms_features(tmp_path):
    import timm

    network = timm.create_model("resnet18", zero_init_last=False).eval()
    safetensors.torch.save_file(network.state_dict(), tmp_path / "net.safetensors")
    extractor = Extractor(find_weights("resnet18", tmp_path / "net.safetensors"), CPU)
    pictures = noise(2, 32)
    images = torch.tensor(pictures).permute(0, 3, 1, 2) / 255
    images = torch.nn.functional.interpolate(images, 128, mode="bicubic").clamp(0, 1)
    mean, std = (torch.tensor(network.default_cfg[key])[:, None, None] for key in ("mean", "std"))
    expected = network.forward_head(network.forward_features((images - mean) / std), True)
    torch.testing.assert_close(extractor(pictures, resizing.TORCH), expected, atol=1e-4, rtol=1e-4)
