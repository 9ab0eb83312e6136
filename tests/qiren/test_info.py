import json

import safetensors.torch

import qiren
from qiren.networks.gan.model_file import save_generator


def test_it_counts_what_the_file_holds(cli, model_file):
    tensors = safetensors.torch.load_file(model_file)
    found = json.loads(cli("info", model_file.parent, "--json")[1])
    counts = found["parameters"]
    assert counts["total"] == sum(x.numel() for x in tensors.values()) - len(tensors["mean_style"])
    assert counts["total"] == counts["mapping"] + counts["modulation"] + counts["frontend"]
    assert counts["in_one_pictures_mlp"] == 7 * 12 + 13 * 8 + 9 * 3
    assert counts == qiren.load(model_file).info()["parameters"]
    assert (found["generator"]["hidden"], found["scores"]) == ([12, 8], {})


def test_it_shows_the_scores_of_this_snapshot_alone(
    cli, model_file, make_generator, photos, tiny_features
):
    def scores():
        return json.loads(cli("info", "--network", model_file, "--json")[1])["scores"]

    save_generator(model_file, make_generator(), {"kimg": 1, "results": {"stored": 2.5}})
    flags = ["--network", model_file.parent, "--data", photos, "--samples=8", "--json"]
    measured = json.loads(cli("evaluate", *flags)[1])["results"]
    assert scores() == {"stored": 2.5} | measured
    (photos / "0.png").unlink()
    cli("evaluate", *flags)
    assert sum(" on data " in name for name in scores()) == 2
    save_generator(model_file, make_generator(), {"kimg": 2})
    assert scores() == {}


def test_a_checkpoint_has_the_scores_of_its_run(cli, photos, tiny_features, tmp_path):
    run, flags = tmp_path / "run", ["--kimg=0.01", "--batch=4", "--metrics=fid", "--samples=8"]
    cli("train", "--device=cpu", "--data", photos, "--outdir", run, *flags)
    found = json.loads(cli("info", max(run.glob("checkpoint-*")), "--json")[1])
    logged = json.loads(next(run.glob("metric-*")).read_text())
    assert (found["kind"], found["scores"]) == ("gan-checkpoint", logged["results"])


def test_it_opens_fits(cli, tmp_path):
    cli("fit", "camera", "--model=siren", "--steps=1", "--outdir", tmp_path)
    found = json.loads(cli("info", tmp_path, "--json")[1])
    metrics = json.loads((tmp_path / "metrics.json").read_text())
    assert found["scores"]["psnr"] == metrics["psnr"]
    assert found["parameters"]["total"] == metrics["parameters"]


def test_an_odd_header_stays_text(cli, model_file, make_generator):
    save_generator(model_file, make_generator(), {"note\x1b[2J": "\x1b]0;x\x07"})
    assert '"note\\u001b[2J": "\\u001b]0;x\\u0007"' in cli("info", model_file)[1]
    save_generator(model_file, make_generator(), {"results": 3})
    assert "header is damaged" in cli("info", model_file)[2]
