import json

import pytest
import safetensors.torch

import qiren
from qiren.networks.model_file import save_generator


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
    save_generator(model_file, make_generator(), {"kimg": 2})
    assert scores() == {}


def test_it_opens_checkpoints_and_fits(cli, repository, tmp_path):
    checkpoint = next((repository / "tests/fixtures/format1-run").glob("checkpoint-*"))
    assert "kind: gan-checkpoint\n" in cli("info", checkpoint)[1]
    cli("fit", "camera", "--model=siren", "--steps=1", "--outdir", tmp_path)
    found = json.loads(cli("info", tmp_path, "--json")[1])
    metrics = json.loads((tmp_path / "metrics.json").read_text())
    assert found["scores"]["psnr"] == metrics["psnr"]
    assert found["parameters"]["total"] == metrics["parameters"]


@pytest.mark.parametrize("record", [{"note\x1b[2J": "\x1b]0;x\x07"}, {"results": 3}])
def test_an_odd_header_stays_text(cli, model_file, make_generator, record):
    save_generator(model_file, make_generator(), record)
    status, output, log = cli("info", model_file)
    assert "\\u001b]0;x" in output if status == 0 else "header is damaged" in log
    assert "\x1b" not in output + log and "\x07" not in output + log
