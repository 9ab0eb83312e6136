import shlex

import pytest
import torch

from qiren.api import generator as api
from qiren.dnnlib.media.layout import Layout
from qiren.networks.signal.models import SignalModel, save_signal_model
from qiren.training.signal.defaults import resolve

TRAIN = "train --device=cpu --kimg=0.01 --data=photos --outdir=out"
GENERATE = "generate --network=generator.safetensors --seeds=0 --outdir=out"
INTERPOLATE = "interpolate --network=generator.safetensors --seeds=0,1 --out=out/strip.png"
PROJECT = "project --network=generator.safetensors --target=photos/0.png --outdir=out"
DATASET = "dataset --source=photos --dest=out/faces.zip --resolution=16"
FIT = "fit --device=cpu --steps=1 --outdir=out"
RENDER = "render --model=siren.safetensors --out=out/fit.png"


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("tarin", "No such command"),
        ("train", "--outdir"),
        (f"{TRAIN} --kimgs=3", "--kimgs"),
        (f"{TRAIN} --data=missing", "no folder or file at"),
        (f"{TRAIN} --data=", "path is empty"),
        (f"{TRAIN} --data=photos/0.png", "not a folder, zip, tar"),
        (f"{TRAIN} --outdir=photos/run", "lies in --data"),
        (f"{TRAIN} --outdir=generator.safetensors", "is a file"),
        (f"{TRAIN} --outdir=generator.safetensors/run", "generator.safetensors/run"),
        (f"{TRAIN} --preset=best", "paper, quick, quality"),
        (f"{TRAIN} --kimg=0", "kimg must be"),
        (f"{TRAIN} --kimg=nan", "kimg must be"),
        (f"{TRAIN} --minutes=-1", "minutes must be"),
        (f"{TRAIN} --batch=0", "batch must be"),
        (f"{TRAIN} --batch=32 --batch-gpu=3", "--batch-gpu must be at least 4"),
        (f"{TRAIN} --batch=4 --gpus=2", "too few for 2 ranks"),
        (f"{TRAIN} --gpus=0", "gpus must be"),
        (f"{TRAIN} --resume=photos", "no model file at"),
        (f"{TRAIN} --resume=siren.safetensors", "kind 'signal'"),
        (f"{TRAIN} --resume=generator.safetensors --hidden=5", "--hidden is 5, and generator"),
        (f"{TRAIN} --rank=full --hidden=1024,1024 --latent-size=1024", "exceeds the limit"),
        (f"{TRAIN} --seed=-1", "seed must be"),
        (f"{TRAIN} --snap=0", "snap must be"),
        (f"{TRAIN} --resolution=512", "from 16 to 256"),
        (f"{TRAIN} --device=gpu", "cpu, cuda, cuda:N or mps"),
        (f"{TRAIN} --device=cuda:99", "not available"),
        (f"{TRAIN} --frontend=quantum", "qiren, circuit-series, rff, lff, siren"),
        (f"{TRAIN} --frontend=rff --frontend-width=7", "must be even"),
        (f"{TRAIN} --frontend=siren --qubits=3", "siren has none"),
        (f"{TRAIN} --frontend=siren --bandwidth-limit=2", "is for qiren and circuit-series"),
        (f"{TRAIN} --bandwidth-limit=0.5", "from 1 to 1000"),
        (f"{TRAIN} --qubits=9", "qubits must be"),
        (f"{TRAIN} --qubits=2 --entangler=cz --wiring=ring", "cancel"),
        (f"{TRAIN} --rank=0", "rank must be"),
        (f"{TRAIN} --rank=half", "'full'"),
        (f"{TRAIN} --hidden=64x32", "list of whole numbers"),
        (f"{TRAIN} --aug=ada --p=0.5", "--p needs --aug fixed"),
        (f"{TRAIN} --gamma=0 --r1-interval=3", "--r1-interval needs a --gamma above 0"),
        (f"{TRAIN} --preset=paper --loss=relativistic", "give --gamma"),
        (f"{TRAIN} --loss=hinge", "logistic, relativistic"),
        (f"{TRAIN} --adam-betas=0,1", "adam-betas must be"),
        (f"{TRAIN} --cond=1", "at least two classes"),
        (f"{TRAIN} --optimizer=sgd", "adam, soap"),
        (f"{TRAIN} --warmup-kimg=-1", "warmup-kimg must be"),
        (f"{TRAIN} --anneal-kimg=nan", "anneal-kimg must be"),
        (f"{TRAIN} --held-out=5", "held-out, unless it is 0, must be a whole number from 16"),
        (f"{TRAIN} --augpipe=bgc", "full, shift, jitter"),
        (f"{TRAIN} --aug=noaug --augpipe=shift", "--augpipe needs --aug ada"),
        (f"{TRAIN} --aug=fixed", "needs its strength"),
        (f"{TRAIN} --aug=fixed --p=1", "from 0 to 0.8"),
        (f"{TRAIN} --samples=100", "need --metrics"),
        (f"{TRAIN} --metrics=fid --samples=1", "samples must be"),
        (f"{TRAIN} --metrics=ppl2_wend", "fid50k_full"),
        (f"{GENERATE} --network=photos", "no model file at photos/generator.safetensors"),
        (f"{GENERATE} --network=photos/0.png", "not a safetensors file"),
        (f"{GENERATE} --seeds=5-2", "backwards"),
        (f"{GENERATE} --seeds=1,,2", "neither a number"),
        (f"{GENERATE} --seeds=4294967296", "seed must be"),
        (f"{GENERATE} --seeds=0-99999999999", "at most 1,000,000"),
        (f"{GENERATE} --size=0", "size must be"),
        (f"{GENERATE} --size=64x", "160x120"),
        (f"{GENERATE} --trunc=inf", "trunc must be"),
        (f"{GENERATE} --seeds=0-999 --size=4096 --grid", "one grid, strip"),
        (f"{GENERATE} --outdir=photos/0.png", "photos/0.png"),
        (f"{GENERATE} --window=0,0,1", "four numbers"),
        (f"{GENERATE} --window=1,0,0,1", "X0 below X1"),
        (f"{GENERATE} --window=0,0,128,128", "spans -1 to 1"),
        (f"{GENERATE} --window=0,0,nan,1", "spans -1 to 1"),
        (f"{GENERATE} --projection=photos", "no projection at"),
        (f"{GENERATE} --projection=generator.safetensors", "not 'projection'"),
        ("generate --outdir=out", "'--seeds' or '--projection'"),
        ("generate --outdir=out --projection=me --trunc=0.5", "applies to seeds"),
        (INTERPOLATE.replace("0,1", "1"), "two seeds"),
        (f"{INTERPOLATE} --steps=1", "steps must be"),
        (f"{INTERPOLATE} --out=film.avi", ".png, .gif or .mp4"),
        (f"{INTERPOLATE} --fps=10", "for a .gif or .mp4"),
        (f"{INTERPOLATE} --out=out/a.gif --fps=60", "fps must be"),
        (f"{INTERPOLATE} --out=out/a.gif --size=4096", "strip or GIF"),
        (f"{INTERPOLATE} --out=out/a.gif --fps=0.1 --steps=200", "may last"),
        (f"{INTERPOLATE} --out=out/a.mp4 --size=8192", "of an MP4"),
        (f"{PROJECT} --target=missing.jpg", "missing.jpg"),
        (f"{PROJECT} --target=generator.safetensors", "cannot read"),
        (f"{PROJECT} --steps=0", "steps must be"),
        (f"{PROJECT} --size=512", "from 32 to 256"),
        (f"{PROJECT} --outdir=photos/0.png", "is a file"),
        ("info photos", "no model file at"),
        ("info photos/0.png", "not a safetensors file"),
        (f"{DATASET} --dest=out", "must name a .zip"),
        (f"{DATASET} --dest=photos/0.png/a.zip", "is a file"),
        (f"{DATASET} --source=missing", "no folder or file"),
        (f"{DATASET} --resolution=0", "--resolution"),
        (f"{FIT} moon", "one of the names astronaut"),
        (f"{FIT} ''", "path is empty"),
        (f"{FIT} photos", "no file at photos"),
        (f"{FIT} generator.safetensors", "neither a picture"),
        (f"{FIT} camera --start=0", "for sounds"),
        (f"{FIT} camera --size=1", "at least two points"),
        (f"{FIT} camera --size=0x3", "size must be"),
        (f"{FIT} photos/0.png --size=5000", "12500x5000 pixels exceed"),
        (f"{FIT} camera --model=mlp", "model must be one of qiren"),
        (f"{FIT} camera --model=siren --qubits=3", "siren model has no --qubits"),
        (f"{FIT} camera --width=16", "it takes --qubits"),
        (f"{FIT} camera --model=rff --width=7", "must be even"),
        (f"{FIT} camera --model=pure --qubits=1", "at least 2 qubits"),
        (f"{FIT} camera --qubits=15", "qubits must be"),
        (f"{FIT} camera --qubits=2 --wiring=ring", "cancel"),
        (f"{FIT} camera --circuits=300", "circuits x qubits must be"),
        (f"{FIT} camera --steps=0", "steps must be"),
        (f"{FIT} camera --batch=1", "batch must be"),
        (f"{FIT} camera --noise=nan", "noise must be"),
        (f"{FIT} camera --outdir=generator.safetensors", "is a file"),
        (f"{RENDER} --model=photos", "no model file at"),
        (f"{RENDER} --model=generator.safetensors", "kind 'inr-generator'"),
        (f"{RENDER} --out=out/fit.wav", "must name a .png"),
        (f"{RENDER} --rate=8000", "no sample rate"),
        (f"{RENDER} --rate=8000 --size=3", "not both"),
        (f"{RENDER} --shots=10", "siren model has none"),
        (f"{RENDER} --size=5000", "exceed the limit"),
        ("export --outdir=out --model=a --network=b", "either --model"),
        ("export --outdir=out --model=siren.safetensors", "no circuits"),
        ("spectrum --network=generator.safetensors --out=out/plot.pdf", ".png"),
    ],
)
def test_a_mistake_gets_one_line_and_writes_nothing(
    cli, photos, model_file, tmp_path, monkeypatch, command, cause
):
    monkeypatch.chdir(tmp_path)
    siren = resolve("siren", Layout(size=(4, 4), channels=1), {}).model
    save_signal_model(tmp_path / "siren.safetensors", SignalModel(siren), {})
    before = set(tmp_path.rglob("*"))
    status, output, log = cli(*shlex.split(command))
    assert status != 0
    (line,) = (output + log).splitlines()
    assert line.startswith("Error: ") and cause in line
    assert set(tmp_path.rglob("*")) == before


def test_running_out_of_memory_gets_one_line(cli, monkeypatch):
    monkeypatch.setattr(api, "load", lambda *_: torch.empty(2**60, dtype=torch.uint8))
    status, _, log = cli(*GENERATE.split())
    assert (status, log.count("\n")) == (1, 1)
    assert "out of memory" in log


def test_a_fault_of_ours_keeps_its_traceback(cli, monkeypatch):
    monkeypatch.setattr(api, "load", lambda *_: torch.ones(2) @ torch.ones(3))
    with pytest.raises(RuntimeError):
        cli(*GENERATE.split())
