import numpy as np
import pytest
import torch
from skimage.metrics import mean_squared_error, peak_signal_noise_ratio

from qiren.api.circuit_parts import front_end
from qiren.api.frontend_spectrum import waves
from qiren.dnnlib.media.layout import Layout
from qiren.dnnlib.media.signals import Signal
from qiren.metrics.signals import band_errors, cycles_holding, power_spectrum, scores


def signal(values, rate=None):
    *sides, channels = values.shape
    layout = Layout(size=tuple(reversed(sides)), channels=channels, sample_rate=rate)
    return Signal(layout, values.astype(np.float32))


def test_scores_agree_with_scikit_image():
    target, fitted = np.random.default_rng(0).uniform(-1, 1, (2, 5, 7, 3))
    psnr = peak_signal_noise_ratio(target, fitted, data_range=2)
    expected = {"mse": mean_squared_error(target, fitted), "psnr": psnr}
    assert scores(signal(target), signal(fitted)) == pytest.approx(expected)
    assert scores(signal(target), signal(target)) == {"mse": 0, "psnr": None}


def test_an_error_of_a_tenth_is_twenty_decibels():
    wave = np.sin(np.arange(100))[:, None]
    assert scores(signal(wave, 8), signal(0.9 * wave, 8))["snr"] == pytest.approx(20)


def test_a_wave_peaks_at_its_frequency_and_white_noise_is_flat():
    y, x, _ = np.ogrid[:40, :80, :1]
    frequencies, power = power_spectrum(signal(np.cos(2 * np.pi * (0.15 * x - 0.2 * y))))
    assert frequencies[power.argmax()] == pytest.approx(0.25)
    noise = 0.5 * np.random.default_rng(0).normal(size=(2**18, 2))
    np.testing.assert_allclose(power_spectrum(signal(noise, 8))[1], 0.25, rtol=0.3)


def test_a_front_ends_waves_add_up_to_its_features(make_generator):
    generator, points = make_generator().requires_grad_(False), torch.rand(9, 2) * 2 - 1
    frequencies, coefficients = waves(front_end(generator))
    terms = (1j * torch.pi * (frequencies @ points.double().T)).exp() * coefficients[..., None]
    expected = generator.frontend(points).T.double() + 0j
    torch.testing.assert_close(terms.sum(1), expected, atol=1e-5, rtol=0)


def test_band_errors_part_slow_and_fast_waves():
    y, x = np.mgrid[:32, :32] / 32
    slow, fast = np.cos(2 * np.pi * 8 * y), np.sin(2 * np.pi * (6 * x + 6 * y))
    layout = Layout(size=(32, 32), channels=1)
    target, fitted = (Signal(layout, wave[..., None]) for wave in (0.2 * slow, 0.6 * fast))
    assert band_errors(target, fitted, 0.25) == pytest.approx((0.2**2 / 2, 0.6**2 / 2))


@pytest.mark.parametrize(("share", "cycles"), [(0.79, 5), (0.81, 13)])
def test_the_frequency_that_holds_a_share_of_the_variance(share, cycles):
    y, x = 2 * np.pi * (np.mgrid[:40, :64] + 0.5) / np.array([40, 64])[:, None, None]
    values = 7 + 2 * np.cos(5 * y) + 2**0.5 * np.cos(12 * x) * np.cos(5 * y)  # Variances 2, 1/2.
    signal = Signal(Layout(size=(64, 40), channels=1), values[..., None].astype(np.float32))
    assert cycles_holding(signal, share) == cycles
