"""The training step as the equations state it, with nothing done for speed.

Tests hold the tuned step to it, and benchmarks time it and count its arithmetic. It shares the
random numbers and the augmentation with that step, and of the networks only their stored tensors.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from qiren.networks.gan.config import InrConfig
from qiren.networks.gan.discriminators import deviation_group
from qiren.quantum.circuit import Circuit
from qiren.quantum.simulators.reference import simulate_reference
from qiren.torch_utils.grids import pixel_grid
from qiren.training.gan.augment import augment
from qiren.training.gan.draws import draw_step
from qiren.training.gan.step import Gan

# One circuit's weights and (points, qubits) angles, to <Z> of each qubit.
Simulator = Callable[[Circuit, Tensor, Tensor], Tensor]


class PlainGan:
    """A plain implementation of the training step, which goes on from a Gan's weights.

    It is for circuits and leaky ReLU, on a CPU. Its optimisers are new, and always Adam: SOAP has
    an oracle of its own.
    """

    def __init__(self, gan: Gan, simulate: Simulator = simulate_reference) -> None:
        self.settings, self.images_seen, self._simulate = gan.settings, gan.images_seen, simulate
        settings, config = gan.settings, gan.settings.generator
        assert isinstance(config, InrConfig) and not config.cond
        assert (config.frontend.name, config.activation) == ("qiren", "lrelu")
        self.config = config
        self.state = {name: x.contiguous().clone() for name, x in gan.state().items()}
        rates = {
            name: settings.glr * (settings.frontend_lr_scale if ".frontend." in name else 1)
            for name, _ in gan.generator.named_parameters("generator")
        }
        self._generator_names = list(rates)
        self._generator_adam = self._adam(rates)
        names = (name for name, _ in gan.discriminator.named_parameters("discriminator"))
        self._discriminator_adam = self._adam(dict.fromkeys(names, settings.dlr))

    def step(self, pictures: Tensor) -> dict[str, Tensor]:
        """Take a step, return its losses, and leave each gradient with its tensor in `state`."""
        settings, steps = self.settings, self.images_seen // self.settings.batch
        r1 = settings.gamma > 0 and steps % settings.r1_interval == 0
        path_length = settings.pl_weight > 0 and steps % settings.pl_interval == 0
        draws = draw_step(settings, self.images_seen, path_length)

        kimg = (self.images_seen + settings.batch) / 1000
        age = 1 + kimg / (settings.anneal_kimg or math.inf)
        gamma = settings.gamma / min(age, 10)
        lr_factor = kimg / max(kimg, settings.warmup_kimg) / math.sqrt(age)

        reals = (pictures.permute(0, 3, 1, 2) / 127.5 - 1).contiguous()
        if settings.mirror:
            reals[draws["mirror"] < 0.5] = reals[draws["mirror"] < 0.5].flip(3)
        styles = self._styles(draws)
        shown = fakes = self._generate(styles)
        if settings.augment.mode != "noaug":
            strength, pipeline = self.state["augment.strength"], settings.augment.pipeline
            reals = augment(reals, strength, draws["augment_reals"], pipeline)
            shown = augment(fakes, strength, draws["augment_fakes"], pipeline)

        relativistic, held = settings.loss.name == "relativistic", shown.detach()
        real, fake = self._judge(reals.requires_grad_(r1)), self._judge(held.requires_grad_(r1))
        if relativistic:
            loss = -functional.logsigmoid(real - fake).mean()
        else:
            loss = -(functional.logsigmoid(real) + functional.logsigmoid(-fake)).mean()
        found = {"discriminator_loss": loss}
        sides = [("r1_penalty", real, reals), ("r2_penalty", fake, held)]
        for name, logits, images in sides[: r1 * (1 + relativistic)]:
            (slope,) = torch.autograd.grad(logits.sum(), images, create_graph=True)
            found[name] = slope.square().sum() / (2 * settings.batch)
            loss = loss + settings.r1_interval * gamma * found[name]
        _descend(self._discriminator_adam, loss, lr_factor)

        lead = self._judge(shown) - (self._judge(reals).detach() if relativistic else 0)
        found["generator_loss"] = loss = -functional.logsigmoid(lead).mean()
        if path_length:
            noise = draws["path_noise"] / settings.generator.resolution
            (slope,) = torch.autograd.grad(fakes, styles, noise, create_graph=True)
            lengths, mean = slope.square().sum(2).mean(0).sqrt(), self.state["mean_path_length"]
            found["path_length_penalty"] = (lengths - mean).square().mean()
            loss = loss + settings.pl_interval * settings.pl_weight * found["path_length_penalty"]
            self.state["mean_path_length"] = 0.99 * mean + 0.01 * lengths.detach().mean()
        _descend(self._generator_adam, loss, lr_factor)
        if limit := settings.bandwidth_limit * self.config.frontend.bandwidth:
            gain = self.state["generator.frontend.linear.gain"].detach()
            gain.copy_(gain.sign() * gain.abs().minimum(torch.tensor(limit)))

        self.images_seen += settings.batch
        half_life = min(1000 * settings.ema_kimg, settings.ema_ramp * self.images_seen)
        kept = 0.5 ** (settings.batch / half_life)
        for name in self._generator_names:
            average = self.state[name.replace("generator", "average")]
            average.copy_(kept * average + (1 - kept) * self.state[name].detach())
        return {name: value.detach() for name, value in found.items()}

    def _adam(self, rates: dict[str, float]) -> torch.optim.Adam:
        groups = [{"params": self.state[n].requires_grad_(), "peak": r} for n, r in rates.items()]
        return torch.optim.Adam(groups, betas=self.settings.adam_betas)

    def _styles(self, draws: dict[str, Tensor]) -> Tensor:
        config = self.config
        w = draws["latents"] / (draws["latents"].square().mean(2, keepdim=True) + 1e-8).sqrt()
        for index in range(config.mapping_layers):
            w = _leaky(config.mapping_lr_scale * self._dense(f"generator.mapping.{index}", w))
        styles = torch.stack([w[:, 0]] * (len(config.hidden) + 1))
        for picture, (chance, place) in enumerate(draws.get("mixing", [])):
            if chance < self.settings.mixing:
                styles[1 + int(place * len(config.hidden)) :, picture] = w[picture, 1]
        return styles

    def _features(self) -> Tensor:
        config, name = self.config, "generator.frontend"
        weight, gain, shift = (
            self.state[f"{name}.linear.{x}"] for x in ("weight", "gain", "shift")
        )
        grid = pixel_grid(config.resolution, config.resolution, weight.device)
        angles = functional.batch_norm(grid @ weight.T, None, None, gain, shift, training=True)
        circuit = config.frontend.circuit
        pairs = zip(self.state[f"{name}.weights"], angles.split(circuit.qubits, 1), strict=True)
        return torch.stack([self._simulate(circuit, *pair)[:, 0] for pair in pairs], dim=1)

    def _generate(self, styles: Tensor) -> Tensor:
        config, x = self.config, self._features()
        for index, w in enumerate(styles):
            name = f"generator.layers.{index}"
            weight, bias = self.state[f"{name}.weight"], self.state[f"{name}.bias"]
            predicted = self._dense(f"{name}.affine", w)
            if index == len(config.hidden):
                x = x * predicted[:, None] / math.sqrt(x.shape[2]) @ weight.T + bias
                break
            if config.rank is None:
                factor = predicted.view(-1, *weight.shape)
            else:
                a, b = predicted.view(len(w), -1, config.rank).split(list(weight.shape), dim=1)
                factor = a @ b.mT / math.sqrt(config.rank)
            x = _leaky(x @ functional.normalize(weight * (1 + factor), dim=2).mT + bias)
        return x.mT.reshape(len(x), -1, config.resolution, config.resolution)

    def _judge(self, x: Tensor) -> Tensor:
        names = (f"discriminator.{index}" for index in range(1, 99))
        if self.settings.discriminator.name == "residual":
            x = _leaky(self._conv(next(names), x))
            while x.shape[2] >= 8:
                name = next(names)
                main = _leaky(self._conv(f"{name}.first", x, padding=1))
                main = _leaky(self._conv(f"{name}.second", _blur(main, 2, stride=1), stride=2))
                x = (main + self._conv(f"{name}.skip", _blur(x, 1, stride=2))) / math.sqrt(2)
            x, _ = self._with_deviation(x), next(names)
            x = _leaky(self._conv(next(names), x, padding=1))
        else:
            while x.shape[2] >= 8:
                x = _leaky(self._conv(next(names), x, stride=2, padding=1))
            x, _ = self._with_deviation(x), next(names)
        x, _ = x.flatten(1), next(names)
        x = _leaky(self._dense(next(names), x))
        return self._dense(next(names), x)[:, 0]

    def _with_deviation(self, x: Tensor) -> Tensor:
        groups = x.split(deviation_group(self.settings.batch))
        deviations = [(group.var(0, correction=0) + 1e-8).sqrt().mean() for group in groups]
        planes = [deviation.expand_as(groups[0][:, :1]) for deviation in deviations]
        return torch.cat([x, torch.cat(planes)], dim=1)

    def _dense(self, name: str, x: Tensor) -> Tensor:
        weight = self.state[f"{name}.weight"] / math.sqrt(x.shape[-1])
        return x @ weight.T + self.state[f"{name}.bias"]

    def _conv(self, name: str, x: Tensor, stride: int = 1, padding: int = 0) -> Tensor:
        weight = self.state[f"{name}.weight"]
        weight = weight / math.sqrt(weight[0].numel())
        return functional.conv2d(x, weight, self.state.get(f"{name}.bias"), stride, padding)


def _leaky(x: Tensor) -> Tensor:
    return functional.leaky_relu(x, 0.2) * math.sqrt(2)


def _blur(x: Tensor, padding: int, stride: int) -> Tensor:
    taps, channels = torch.tensor([1.0, 3.0, 3.0, 1.0]) / 8, x.shape[1]
    kernel = torch.outer(taps, taps).repeat(channels, 1, 1, 1)
    return functional.conv2d(x, kernel, stride=stride, padding=padding, groups=channels)


def _descend(adam: torch.optim.Adam, loss: Tensor, lr_factor: float) -> None:
    for group in adam.param_groups:
        group["lr"] = lr_factor * group["peak"]
    adam.zero_grad()
    loss.backward(inputs=[x for group in adam.param_groups for x in group["params"]])
    adam.step()
