"""The MoE families with GQA, as real processes: units, the prefix cache and other spellings."""

import json
import re
import shutil

import numpy as np
import pytest
from safetensors import deserialize

from support.answers import ask, ask_at_once, random_request
from support.checkpoints import write_byte_tokenizer
from support.cluster import FREE_PORTS
from support.gpu import emulated
from support.process import ROOT, only_error, run, wait_for
from support.units import unit_metric

GENERATED = ROOT / "tests/data/generated"
UNITS = "--prefill-ranks 4 --decode-ranks 2 --redundant-experts 4 --overlap on --rebalance-steps 2"
REQUESTS = [random_request(seed, prompt_tokens=40 + 50 * seed, max_tokens=6) for seed in range(4)]


def read_tensors(folder):
    return dict(deserialize((folder / "model.safetensors").read_bytes()))


def write_tensors(folder, tensors):
    header, data = {}, b""
    for name, tensor in tensors.items():
        offsets = [len(data), len(data) + len(tensor["data"])]
        header[name] = {"dtype": tensor["dtype"], "shape": tensor["shape"], "data_offsets": offsets}
        data += tensor["data"]
    text = json.dumps(header).encode()
    (folder / "model.safetensors").write_bytes(len(text).to_bytes(8, "little") + text + data)


def servable_copy(name, folder):
    """A generated checkpoint with a tokenizer, and with enough rows of embeddings for it."""
    shutil.copytree(GENERATED / name, folder)
    write_byte_tokenizer(folder)
    config = json.loads((folder / "config.json").read_text())
    tensors = read_tensors(folder)
    for key in tensors.keys() & {"model.embed_tokens.weight", "lm_head.weight"}:
        rows = np.frombuffer(tensors[key]["data"], np.uint8).reshape(config["vocab_size"], -1)
        tensors[key]["data"] = np.resize(rows, (258, rows.shape[1])).tobytes()
        tensors[key]["shape"][0] = 258
    write_tensors(folder, tensors)
    (folder / "config.json").write_text(json.dumps(config | {"vocab_size": 258}))
    return folder


def answers(start, model, flags=""):
    up = start("up", "--model", model, *FREE_PORTS, *flags.split())
    return up.ready["http"], ask_at_once(up.ready["http"], REQUESTS)


@pytest.mark.parametrize(("name", "weights"), [("granitemoe-fp8", "stored"), ("qwen3-moe", "int8")])
def test_units_and_cache_hits_give_the_bits_of_one_rank(start, tmp_path, name, weights):
    model = servable_copy(name, tmp_path / name)
    _, alone = answers(start, model, f"--weights {weights}")
    http, together = answers(start, model, f"--weights {weights} {UNITS}")
    assert together == alone
    again = ask(http, REQUESTS[-1])
    assert again == alone[-1]
    assert again.cached == 128


def test_gpus_send_each_other_experts_with_padded_rows(start, tmp_path):
    """A GPU pads this model's rows of 96 and of 40 weights to a multiple of 64."""
    model = servable_copy("granitemoe", tmp_path / "model")
    flags = "--prefill-ranks 4 --redundant-experts 4 --rebalance-steps 4 --rebalance-source peer"
    gpu = ("--isa", "sm80", "--kv-memory", "16MiB")
    up = start("up", "--model", model, *FREE_PORTS, *flags.split(), *gpu, env=emulated("sm80"))
    requests = [{"prompt": [n] * 8, "max_tokens": 1, "logprobs": 3, "seed": 1} for n in (40, 90)]
    before = [ask(up.ready["http"], request) for request in requests]

    def moved():
        assert [ask(up.ready["http"], request) for request in requests] == before
        return unit_metric(up, "prefill", "rebalanced_slots_total") >= 2

    wait_for(moved, "experts to move")
    assert "the experts stay where they are" not in up.stderr


def rename(tensors, pattern, replacement):
    renamed = {re.sub(pattern, replacement, name): tensor for name, tensor in tensors.items()}
    assert renamed.keys() != tensors.keys()
    return renamed


def granite_scales_as_transformers_saves_them(tensors):
    tensors = rename(tensors, r"input_linear\.weight_scale", "experts.gate_up_proj_scale")
    return rename(tensors, r"output_linear\.weight_scale", "experts.down_proj_scale")


def granite_as_transformers_holds_it(tensors):
    tensors = rename(tensors, r"input_linear\.weight", "experts.gate_up_proj")
    tensors = rename(tensors, r"output_linear\.weight", "experts.down_proj")
    return rename(tensors, r"router\.layer", "router")


def qwen_as_transformers_holds_it(tensors):
    stacked = {name: tensor for name, tensor in tensors.items() if ".experts." not in name}
    for layer in {name.split(".experts.")[0] for name in tensors if ".experts." in name}:
        experts = tensors[f"{layer}.gate.weight"]["shape"][0]
        for name, parts in [("gate_up_proj", ["gate", "up"]), ("down_proj", ["down"])]:
            keys = [
                f"{layer}.experts.{i}.{part}_proj.weight" for i in range(experts) for part in parts
            ]
            rows, columns = tensors[keys[0]]["shape"]
            stacked[f"{layer}.experts.{name}"] = {
                "dtype": "BF16",
                "shape": [experts, len(parts) * rows, columns],
                "data": b"".join(tensors[key]["data"] for key in keys),
            }
    return stacked


@pytest.mark.parametrize(
    ("name", "spellings"),
    [
        (
            "granitemoe-fp8",
            [granite_scales_as_transformers_saves_them, granite_as_transformers_holds_it],
        ),
        ("qwen3-moe", [qwen_as_transformers_holds_it]),
    ],
)
def test_each_spelling_of_the_experts_gives_the_same_bits(start, tmp_path, name, spellings):
    _, published = answers(start, servable_copy(name, tmp_path / name))
    for respell in spellings:
        model = servable_copy(name, tmp_path / respell.__name__)
        write_tensors(model, respell(read_tensors(model)))
        assert answers(start, model)[1] == published, respell.__name__


def test_an_unknown_setting_is_refused_by_name(tmp_path):
    model = servable_copy("granitemoe", tmp_path / "model")
    config = json.loads((model / "config.json").read_text())
    (model / "config.json").write_text(json.dumps(config | {"final_logit_softcapping": 30}))
    for command in ["router", "prefill", "decode"]:
        assert '"final_logit_softcapping" is 30' in only_error(run(command, "--model", model))
