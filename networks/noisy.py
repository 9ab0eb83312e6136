"""A trained model with its circuits under other noise."""

from collections.abc import Callable
from typing import Any

from qiren.dnnlib.errors import UserError
from qiren.dnnlib.flags import Flags, with_flags
from qiren.networks.storage import Model, rebuild
from qiren.torch_utils.devices import device_of


def with_noise(model: Model, build: Callable[[Any], Model], circuits: bool, noise: Flags) -> Model:
    """A copy under those flags of `Noise` that are not None, or the model if there are none.

    `build` takes the model's config, and `circuits` says whether it has any.
    """
    if not (given := {name: value for name, value in noise.items() if value is not None}):
        return model
    config: Any = model.config
    if not circuits:
        raise UserError(f"noise and shots are for circuits, and this {config.name} model has none")
    changed = with_flags(config, given)
    return rebuild(lambda: build(changed), model.state_dict()).to(device_of(model))
