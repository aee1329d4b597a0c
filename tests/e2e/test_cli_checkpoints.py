"""A damaged DeepSeek checkpoint is refused before any request, with the damaged part's name."""

import json
import shutil
import struct
from urllib.error import HTTPError

import pytest

from support.answers import ask
from support.checkpoints import edit_tensor
from support.cluster import FREE_PORTS
from support.front_end import EXPECTED
from support.process import only_error, run

SCALES = "model.layers.1.mlp.experts.3.up_proj.weight_scale_inv"


@pytest.fixture
def model(tiny_v3, tmp_path):
    return shutil.copytree(tiny_v3, tmp_path / "model")


def refusal(model):
    return only_error(run("up", "--model", model, *FREE_PORTS))


def edit_json(path, change):
    content = json.loads(path.read_text())
    change(content)
    path.write_text(json.dumps(content))


def rename_tensor(model, old, new):
    index = model / "model.safetensors.index.json"
    shard = model / json.loads(index.read_text())["weight_map"][old]
    edit_json(index, lambda it: it["weight_map"].update({new: it["weight_map"].pop(old)}))
    data = shard.read_bytes()
    end = 8 + struct.unpack_from("<Q", data)[0]
    header = data[8:end].replace(json.dumps(old).encode(), json.dumps(new).encode())
    header += b" " * (-len(header) % 8)
    shard.write_bytes(struct.pack("<Q", len(header)) + header + data[end:])


def test_a_missing_scale_tensor(model):
    rename_tensor(model, SCALES, "unused")
    assert SCALES in refusal(model)


@pytest.mark.parametrize("damage", ["cut off", "missing"])
def test_a_damaged_shard(model, damage):
    shard = model / "model-00002-of-000002.safetensors"
    if damage == "missing":
        shard.unlink()
    else:
        shard.write_bytes(shard.read_bytes()[:-1])
    assert shard.name in refusal(model)


def test_a_wrong_shape(model):
    edit_json(model / "config.json", lambda config: config.update(intermediate_size=128))
    message = refusal(model)
    assert "model.layers.0.mlp." in message
    assert "has shape" in message


def test_an_unknown_quantization(model):
    edit_json(
        model / "config.json", lambda it: it["quantization_config"].update(quant_method="awq")
    )
    assert "awq" in refusal(model)


def overwrite(model, tensor, offset, content):
    def change(data):
        data[offset : offset + len(content)] = list(content)

    edit_tensor(model, tensor, change)


def test_a_nan_among_fp8_weights(model):
    overwrite(model, SCALES.removesuffix("_scale_inv"), 777, b"\xff")
    assert "experts.3.up_proj.weight in " in refusal(model)


@pytest.mark.parametrize("among", ["prompt_ids", "answer_ids"])
def test_a_nan_in_the_output_fails_its_request_alone(start_cluster, model, among):
    victim, other = EXPECTED[5], EXPECTED[0]
    overwrite(model, "model.embed_tokens.weight", victim[among][2] * 128 * 2, b"\xff\xff")
    cluster = start_cluster(model)
    with pytest.raises(HTTPError) as failure:
        cluster.post("/v1/completions", {"prompt": victim["prompt_ids"], "temperature": 0})
    assert failure.value.code == 503
    assert "the model's output is NaN" in failure.value.read().decode()
    answer = ask(cluster.http, {"prompt": other["prompt_ids"], "temperature": 0})
    assert answer.text == other["answer"]


def test_another_models_tokenizer(model, smollm):
    for name in ("tokenizer.json", "tokenizer_config.json"):
        shutil.copy(smollm / name, model)
    assert "the tokenizer has 49152 tokens, and config.json's vocab_size is 1024" in refusal(model)


def test_do_sample_false_means_greedy_and_unused_layers_get_a_warning(start_cluster, model):
    (model / "generation_config.json").write_text('{"do_sample": false, "eos_token_id": 1}')
    edit_json(model / "config.json", lambda config: config.update(num_hidden_layers=2))
    cluster = start_cluster(model, worker_flags=["--mtp", 0])
    request = {"prompt": "Kai", "max_tokens": 40, "ignore_eos": True}
    assert ask(cluster.http, request) == ask(cluster.http, request | {"temperature": 0})
    assert "the checkpoint has more layers than the 2 of config.json" in cluster.decode[0].stderr
