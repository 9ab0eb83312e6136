"""The tuned step against the plain one, and the compiled step against the eager one."""

import os
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch

import qiren
from qiren.networks.gan.frontends import Frontend, register_frontend
from qiren.torch_utils import distributed
from qiren.training.adam import Adam
from qiren.training.gan import reals
from qiren.training.gan.draws import batch_indices, draw_step
from qiren.training.gan.execution import Execution
from qiren.training.gan.overrides import resolve
from qiren.training.gan.presets import PRESETS
from qiren.training.gan.reference import PlainGan
from qiren.training.gan.step import Gan

CPU = torch.device("cpu")
TINY = {
    **{"resolution": 16, "batch": 8, "latent_size": 8, "mapping_layers": 1, "hidden": (8,)},
    **{"frontend_width": 4, "discriminator_width": 8},
}
EVERYTHING_ON = {"gamma": 1.0, "pl_weight": 2.0, "mixing": 0.9, "mirror": True, "aug": "ada"}
ANNEALED = {"warmup_kimg": 1.3, "anneal_kimg": 0.5, "augpipe": "shift"}
TRAIN = "train --device=cpu --resolution=16 --circuits=4 --hidden=8 --batch=8 --gamma=0 --kimg=0.02"


def midway(preset, flags, **options):
    """A GAN with nothing left at a starting value that could hide a mistake."""
    gan = Gan(resolve(PRESETS[preset], flags), CPU, **options)
    random = torch.Generator().manual_seed(1)
    with torch.no_grad():
        for parameter in (*gan.generator.parameters(), *gan.discriminator.parameters()):
            parameter += 0.1 * torch.randn(parameter.shape, generator=random)
    gan.augmenter.strength.fill_(0.5)
    gan.loss.mean_path_length.fill_(0.25)
    gan.images_seen = 160 * gan.settings.batch
    return gan


def noise(gan):
    config, random = gan.settings.generator, torch.Generator().manual_seed(gan.images_seen)
    shape = (gan.settings.batch, config.resolution, config.resolution, 3)
    return torch.randint(256, shape, dtype=torch.uint8, generator=random)[gan.share]


def gradients(gan):
    """Without momentum, Adam's mean is the last gradient."""
    assert gan.settings.adam_betas[0] == 0
    state = {name: x for name, x in gan.state().items() if name.endswith(".exp_avg")}
    return {name.removeprefix("adam.").removesuffix(".exp_avg"): x for name, x in state.items()}


def assert_same_gradients(found, expected, tolerance):
    assert found.keys() == expected.keys()
    for name, gradient in expected.items():
        if gradient.shape == (1,) and max(gradient.abs(), found[name].abs()) < 1e-7:
            continue  # The logit's bias, which cancels in the relativistic loss.
        assert gradient.norm() > 0, name
        assert (found[name] - gradient).norm() <= tolerance * gradient.norm(), name


@pytest.fixture
def in_float64(monkeypatch):
    """In float32, rounding puts one of a million leaky ReLUs on the other side of 0."""

    def draw(*args):
        return {name: numbers.double() for name, numbers in draw_step(*args).items()}

    for module in ("step", "reference"):
        monkeypatch.setattr(f"qiren.training.gan.{module}.draw_step", draw)
    torch.set_default_dtype(torch.float64)
    yield
    torch.set_default_dtype(torch.float32)


@pytest.mark.parametrize("lazy_step", [False, True])
@pytest.mark.parametrize(
    ("preset", "flags"),
    [
        ("paper", {"batch": 4}),
        ("quick", {"batch": 4, "frontend_width": 16, "hidden": (48, 48, 48)}),
        ("quality", {"batch": 4, "frontend_width": 8, "hidden": (64, 64, 64)}),
        ("paper", TINY | EVERYTHING_ON | {"hidden": (9, 20), "resolution": 19, "rank": None}),
    ],
)
def test_the_tuned_step_gives_the_plain_steps_losses_and_gradients(
    in_float64, preset, flags, lazy_step
):
    gan = midway(preset, flags | {"dlr": 0.0}, dtype=torch.float64)
    gan.images_seen += (not lazy_step) * gan.settings.batch
    plain, pictures = PlainGan(gan), noise(gan)
    found, losses = gan.step(pictures), plain.step(pictures)
    assert ("r1_penalty" in losses) == (lazy_step and gan.settings.gamma > 0)
    torch.testing.assert_close({name: found[name] for name in losses}, losses, atol=0, rtol=1e-7)
    expected = {name: x.grad for name, x in plain.state.items() if x.requires_grad}
    assert_same_gradients(gradients(gan), expected, 1e-7)  # Their norms add other epsilons.


@pytest.mark.parametrize("schedule", [{}, ANNEALED])
def test_the_tuned_and_the_plain_step_train_alike(schedule):
    gan = midway("paper", TINY | EVERYTHING_ON | schedule | {"aug": "fixed", "p": 0.5, "dlr": 0.02})
    plain = PlainGan(gan)
    for _ in range(5):
        pictures = noise(gan)
        found, expected = gan.step(pictures), plain.step(pictures)
        torch.testing.assert_close({n: found[n] for n in expected}, expected, atol=0, rtol=1e-3)
    for name, tensor in gan.state().items():
        # Some of a circuit's angles have no effect, and there Adam amplifies rounding.
        if not name.startswith("adam") and not name.endswith("frontend.weights"):
            torch.testing.assert_close(tensor, plain.state[name], atol=1e-4, rtol=1e-5, msg=name)


def test_adam_is_torchs_whatever_the_gradients_layout():
    ours, theirs = (torch.nn.Conv2d(3, 4, 2).to(memory_format=torch.channels_last) for _ in "ab")
    theirs.load_state_dict(ours.state_dict())
    ours.bias.requires_grad_(False)
    adam = Adam(ours, (0.5, 0.9), 0.1)
    expected = torch.optim.Adam([theirs.weight], 0.1, (0.5, 0.9))
    for _ in range(3):
        theirs.weight.grad = torch.randn(4, 3, 2, 2)
        adam.update([theirs.weight.grad])
        expected.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


@pytest.mark.parametrize("preset", ["paper", "quick"])
def test_bf16_reaches_the_discriminators_hidden_layers_alone(preset):
    flags = TINY | EVERYTHING_ON | {"dlr": 0.0, "discriminator_width": 32}
    exact, rough = midway(preset, flags), midway(preset, flags, dtype=torch.bfloat16)
    dtypes = {}
    for name, module in (*rough.generator.named_children(), *rough.discriminator.named_children()):
        module.register_forward_hook(lambda _, __, y, name=name: dtypes.update({name: y.dtype}))
    pictures = noise(exact)
    found, expected = rough.step(pictures), exact.step(pictures)
    lowered = [name for name, dtype in dtypes.items() if dtype == torch.bfloat16]
    assert lowered == [str(place) for place in range(8 if preset == "paper" else 6)]
    assert {x.dtype for x in (*found.values(), *rough.state().values())} == {torch.float32}
    torch.testing.assert_close(found, expected, atol=0.01, rtol=0.03)
    assert_same_gradients(gradients(rough), gradients(exact), 0.2)


@pytest.mark.parametrize(("capability", "precision"), [((7, 5), "fp32"), ((9, 0), "bf16")])
def test_bf16_is_the_default_where_a_gpu_has_it(monkeypatch, capability, precision):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: capability)
    assert Execution.choose(torch.device("cuda"), None, False).precision == precision
    assert Execution.choose(torch.device("cuda"), "fp32", False).dtype == torch.float32


@pytest.mark.parametrize(("has_it", "precision"), [(False, "fp32"), (True, "bf16")])
def test_bf16_is_the_default_where_a_cpu_has_it(monkeypatch, has_it, precision):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: has_it)
    assert Execution.choose(CPU, None, False).precision == precision
    assert Execution.choose(CPU, "fp32", False).precision == "fp32"


@pytest.mark.parametrize("room", [2559, 2560])
def test_pictures_move_to_a_device_with_room_and_give_the_same_batches(monkeypatch, room):
    monkeypatch.setattr(reals, "_room", lambda _: room)
    monkeypatch.setattr(reals, "_BYTES_PER_UPLOAD", 3 * 256)
    pictures = np.random.default_rng(0).integers(0, 256, (10, 16, 16, 1), np.uint8)
    gan = midway("quick", TINY, ranks=distributed.Ranks(1, 2))
    expected = pictures[batch_indices(0, gan.images_seen, 8, 10)[4:]].repeat(3, axis=3)
    source = reals.Reals(pictures, gan)
    np.testing.assert_array_equal(source.next_batch()["pictures"], expected)
    pictures[:] = 0
    assert source.next_batch()["pictures"].any() == (room >= pictures.nbytes)


def compile_without_generating_code(patch):
    """All of torch.compile but its last stage, which takes minutes. Lists the graphs."""
    compile, graphs = torch.compile, []

    def backend(graph, inputs):
        graphs.append(graph)
        return torch._dynamo.lookup_backend("aot_eager")(graph, inputs)

    def stand_in(function, **rest):
        assert rest["fullgraph"]
        return compile(function, backend=backend, **rest)

    patch(torch, "compile", stand_in)
    return graphs


def assert_compiled_matches_eager(flags, steps, **options):
    eager, compiled = (midway("paper", flags, **options) for _ in range(2))
    compiled.compile()
    torch.testing.assert_close(compiled.state(), eager.state(), atol=0, rtol=0)
    compiled._advance = None  # Nothing may fall back on it.
    found, expected = ([gan.step(noise(gan)) for _ in range(steps)] for gan in (compiled, eager))
    torch.testing.assert_close(found, expected, atol=1e-5, rtol=1e-3)
    assert_same_gradients(gradients(compiled), gradients(eager), 1e-3)
    expected = {n: x for n, x in eager.state().items() if not n.endswith("frontend.weights")}
    found = {name: compiled.state()[name] for name in expected}
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-3)
    return compiled


@pytest.mark.slow
def test_each_kind_of_step_is_one_full_graph_and_matches_the_eager_step(monkeypatch):
    graphs = compile_without_generating_code(monkeypatch.setattr)
    with torch._dynamo.config.patch(recompile_limit=1):
        gan = assert_compiled_matches_eager(TINY | EVERYTHING_ON, steps=5)
    assert len(graphs) == 3 and gan.augmenter.strength != 0.5
    for graph in graphs:
        assert "grid_sampler" in graph.code and graph.code.count("qiren.adam_.default(") == 2


@pytest.mark.slow
def test_a_conditional_relativistic_step_compiles(monkeypatch):
    compile_without_generating_code(monkeypatch.setattr)
    settings = resolve(
        PRESETS["paper"],
        TINY | {"cond": True, "loss": "relativistic", "gamma": 1.0, "aug": "noaug"},
    )
    generator = replace(settings.generator, classes=("a", "b"), class_counts=(1, 1))
    eager, compiled = (Gan(replace(settings, generator=generator), CPU) for _ in range(2))
    compiled.compile()
    for labels in torch.randint(2, (2, 8)):
        found, expected = (gan.step(noise(gan), labels) for gan in (compiled, eager))
        torch.testing.assert_close(found, expected, atol=1e-5, rtol=1e-3)


@pytest.mark.slow
def test_a_multiscale_step_compiles(monkeypatch):
    compile_without_generating_code(monkeypatch.setattr)
    flags = {"generator": "multiscale", "level_widths": (4,), "patch_width": 8, "frontend": "rff"}
    eager, compiled = (midway("paper", TINY | flags | {"aug": "noaug"}) for _ in range(2))
    compiled.compile()
    for _ in range(2):
        found, expected = (gan.step(noise(gan)) for gan in (compiled, eager))
        torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-3)


def assert_compiled_soap_matches_eager():
    matrices = {"latent_size": 16, "discriminator": "light", "discriminator_width": 32}
    flags = TINY | matrices | {"optimizer": "soap", "frontend": "rff", "augpipe": "jitter"}
    eager, compiled = (midway("paper", flags | {"warmup_kimg": 0.04}) for _ in range(2))
    compiled.compile()
    compiled._advance = None
    eager.images_seen = compiled.images_seen = 0
    start = eager.discriminator[1].weight.clone()
    for _ in range(3):
        found, expected = (gan.step(noise(gan)) for gan in (compiled, eager))
        torch.testing.assert_close(found, expected, atol=1e-5, rtol=1e-3)
        for name, tensor in compiled.state().items():
            # Where a covariance lacks rank, rounding chooses the basis. So each step starts level.
            if "basis" not in name and "rotated" not in name:
                torch.testing.assert_close(tensor, eager.state()[name], atol=5e-5, rtol=1e-3)
            tensor.copy_(eager.state()[name])
    assert (eager.discriminator[1].weight - start).abs().mean() > 1e-3
    assert eager.state()["adam.discriminator.1.weight.basis0"].diag().abs().mean() < 0.5


@pytest.mark.slow
def test_a_compiled_step_follows_the_schedules_and_soaps_new_bases(monkeypatch):
    graphs = compile_without_generating_code(monkeypatch.setattr)
    assert_compiled_soap_matches_eager()
    assert len(graphs) == 1


@pytest.mark.skipif(not os.environ.get("QIREN_TEST_COMPILER"), reason="takes ten minutes")
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_generated_code_matches_the_eager_step():
    assert_compiled_soap_matches_eager()
    assert_compiled_matches_eager(TINY | EVERYTHING_ON, steps=5)


def compile_as_rank(index, meeting):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo" if sys.platform == "linux" else "lo0"
    torch.set_num_threads(1)
    graphs = compile_without_generating_code(setattr)
    with distributed.join(index, 2, CPU, meeting) as ranks:
        flags = TINY | {"batch": 12, "aug": "noaug", "frontend": "rff"}
        gan = assert_compiled_matches_eager(flags, steps=2, ranks=ranks, batch_gpu=4)
        assert graphs[0].code.count("all_reduce.default(") == 2
        ranks.all_reduce_max(0)
        if index:
            os._exit(0)
        with pytest.raises(distributed.LostRankError):
            gan.step(noise(gan))


@pytest.mark.slow
def test_a_compiled_step_holds_its_passes_and_the_exchange_between_ranks(start_process, tmp_path):
    jobs = [start_process(compile_as_rank, i, tmp_path / "meeting") for i in range(2)]
    for job in jobs:
        job.join(240)
    assert [job.exitcode for job in jobs] == [0, 0]


@pytest.mark.slow
def test_a_run_goes_on_with_other_precision_and_compiling(cli, tmp_path, monkeypatch):
    graphs = compile_without_generating_code(monkeypatch.setattr)
    run, plain = tmp_path / "run", tmp_path / "plain"
    assert cli(*TRAIN.split(), "--outdir", run, "--compile", "--precision=bf16")[0] == 0
    assert len(graphs) == 1 and "bfloat16" in graphs[0].code
    for folder in (run, plain):
        assert cli(*TRAIN.split(), "--outdir", folder, "--kimg=0.03", "--precision=fp32")[0] == 0
    assert len(graphs) == 1
    found, expected = (qiren.load(folder).generate(range(8)).astype(int) for folder in (run, plain))
    assert 0 < abs(found - expected).mean() < 3


def test_a_front_end_that_cannot_be_compiled_is_refused_in_a_line(cli, tmp_path):
    @register_frontend("peeking")
    class Peeking(Frontend):
        def forward(self, coordinates):
            return coordinates.repeat(1, 2) * coordinates.max().item()

    status, _, log = cli(*TRAIN.split(), "--frontend=peeking", "--outdir", tmp_path, "--compile")
    assert status == 1 and log.splitlines()[-1].endswith("leave out --compile")
    assert cli(*TRAIN.split(), "--frontend=peeking", "--outdir", tmp_path)[0] == 0
