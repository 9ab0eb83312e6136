"""The figures of Zhao, Qiao, Zhang and Gao, "Quantum Implicit Neural Representations" (2024)."""

_SIGNALS = ("sound", "astronaut", "camera", "coffee")


def _by_signal(*values: float) -> dict[str, float]:
    return dict(zip(_SIGNALS[-len(values) :], values, strict=True))


# Tables 1 and A1: MSE x 1e-3.
FITS = {
    "relu": _by_signal(6.8, 9.9, 2.7, 4.2),
    "tanh": _by_signal(14.0, 20.7, 5.8, 14.8),
    "rff": _by_signal(6.0, 5.1, 1.9, 4.9),
    "siren": _by_signal(5.5, 9.0, 1.5, 2.3),
    "qiren": _by_signal(5.5, 4.0, 1.1, 1.5),
    "pure": _by_signal(71.1, 51.9, 73.2),
}
UPSCALING = {
    "nearest": _by_signal(26.6, 10.4, 13.6),
    "bilinear": _by_signal(25.2, 9.2, 12.2),
    "relu": _by_signal(33.8, 11.3, 13.5),
    "tanh": _by_signal(47.8, 15.2, 26.7),
    "rff": _by_signal(39.9, 13.3, 23.9),
    "siren": _by_signal(77.0, 26.3, 15.7),
    "qiren": _by_signal(24.3, 7.9, 9.4),
}

# Tables 2 and A2: FID.
DATA_SETS = {"ffhq": "FFHQ", "celeba-hq": "CelebA-HQ"}
FRONT_ENDS = {
    "ffhq": {"tanh": 26.98, "relu": 84.94, "rff": 15.01, "siren": 22.31, "qiren": 11.53},
    "celeba-hq": {"tanh": 25.17, "relu": 110.81, "rff": 13.91, "siren": 20.97, "qiren": 11.78},
}
GENERATORS = {"full": 11.77, "fmm": 11.53, "circuits": 7.67, "uploads": 6.88, "stylegan2": 5.14}
