"""The named recipes."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass

from qiren.networks.gan.config import STYLEGAN2, DiscriminatorConfig, FrontendConfig, InrConfig
from qiren.quantum.circuit import Circuit
from qiren.training.gan.config import AugmentConfig, LossConfig, Settings


@dataclass(frozen=True, kw_only=True)
class Preset:
    """A recipe at 32 px. `frontends` holds the flags that suit each classical front end, and
    `generators` those that suit another generator. One that `upsamples` takes the multi-scale INR
    for larger pictures.
    """

    settings: Settings
    frontends: Mapping[str, Mapping[str, float]]
    generators: Mapping[str, Mapping[str, float]] = dataclasses.field(default_factory=dict)
    upsamples: bool = True
    snap: int = 50
    minutes: float | None = None


# These come from trials of Table 2 with a shallower INR and Adam.
_WIDE_FRONTENDS: Mapping[str, Mapping[str, float]] = {
    "rff": {"bandwidth": 1.0},
    "lff": {"bandwidth": 0.25},
    "siren": {"bandwidth": 7.5},
    "tanh": {"bandwidth": 3.0, "frontend_lr_scale": 0.25},
    "relu": {"bandwidth": 1.5, "frontend_lr_scale": 0.25},
    "none": {"frontend_width": 2},
}

_DEEP_INR = InrConfig(
    latent_size=96,
    mapping_layers=2,
    mapping_lr_scale=0.03,
    hidden=(48,) * 8,
    frontend=FrontendConfig(width=64, bandwidth=2.2),
)
_QUICK = Settings(
    generator=_DEEP_INR,
    discriminator=DiscriminatorConfig(name="light", width=192),
    augment=AugmentConfig(pipeline="jitter", ramp_kimg=50.0, target=0.75),
    loss=LossConfig(name="relativistic"),
    kimg=None,
    batch=64,
    optimizer="soap",
    glr=0.03,
    dlr=0.048,
    frontend_lr_scale=0.15,
    bandwidth_limit=1.2,  # Or some circuits drift up, and draw stripes and dots.
    adam_betas=(0.0, 0.95),
    gamma=0.05,
    warmup_kimg=2.0,
    anneal_kimg=60.0,
    least_lr_factor=0.3,  # At lower rates, faces lose structure again.
    mixing=0.0,
    ema_kimg=500.0,
    ema_ramp=0.12,
    held_out=128,
)

PRESETS = {
    "paper": Preset(
        settings=Settings(),
        frontends={
            "rff": {"frontend_width": 12},
            "lff": {"frontend_width": 12},
            "siren": {"bandwidth": 30.0},
            "none": {"frontend_width": 2},
        },
        upsamples=False,
    ),
    "quick": Preset(
        settings=_QUICK,
        frontends=_WIDE_FRONTENDS,
        generators={STYLEGAN2: {"glr": 0.005}},
        snap=10,
        minutes=10.0,
    ),
    "quality": Preset(
        settings=dataclasses.replace(
            _QUICK,
            generator=dataclasses.replace(
                _DEEP_INR,
                hidden=(64,) * 8,
                latent_size=112,
                frontend=FrontendConfig(width=128, bandwidth=2.0, circuit=Circuit(uploads=3)),
            ),
            discriminator=DiscriminatorConfig(name="light", width=384),
            kimg=6048.0,
            glr=0.022,  # At quick's rates, networks this wide lurch at the start.
            dlr=0.03,
            warmup_kimg=4.0,
            anneal_kimg=200.0,
        ),
        frontends=_WIDE_FRONTENDS,
        generators={STYLEGAN2: {"glr": 0.005}},
    ),
}
