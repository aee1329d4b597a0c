"""The models that tests serve."""

import json
import struct
from collections.abc import Callable
from pathlib import Path

import ml_dtypes
import numpy as np
from huggingface_hub import hf_hub_download, snapshot_download
from safetensors.numpy import save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"

CHAT_TEMPLATE = (
    "{% for message in messages %}"
    "<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n"
    "{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
# Ids 0 to 255 are single bytes; these follow.
SPECIAL_TOKENS = ["<|im_start|>", "<|im_end|>"]
TINY_LLAMA = {
    "architectures": ["LlamaForCausalLM"],
    "model_type": "llama",
    "vocab_size": 258,
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "head_dim": 32,
    "hidden_act": "silu",
    "max_position_embeddings": 4096,
    "rms_norm_eps": 1e-5,
    "rope_theta": 10000.0,
    "tie_word_embeddings": False,
    "torch_dtype": "bfloat16",
    "eos_token_id": 257,
}


def download_smollm() -> Path:
    """Takes every file from config.json's commit, as tandem does."""
    commit = Path(hf_hub_download(SMOLLM, "config.json")).parent.name
    files = ["generation_config.json", "*token*.json", "model.safetensors"]
    return Path(snapshot_download(SMOLLM, revision=commit, allow_patterns=files))


def write_tiny_llama(folder: Path, seed: int = 0, **config: object) -> Path:
    """Writes a Llama with random weights and one token for each byte. `config` overrides keys."""
    folder.mkdir(parents=True, exist_ok=True)
    settings = TINY_LLAMA | config
    (folder / "config.json").write_text(json.dumps(settings))
    (folder / "generation_config.json").write_text(json.dumps({"eos_token_id": 257}))
    write_byte_tokenizer(folder)
    random = np.random.default_rng(seed)
    tensors = {
        name: _random_tensor(random, shape) for name, shape in _llama_shapes(settings).items()
    }
    save_file(tensors, str(folder / "model.safetensors"))
    return folder


def edit_tensor(model: Path, tensor: str, change: Callable[[np.ndarray], object]) -> None:
    """Lets `change` alter the bytes of a sharded checkpoint's tensor, and writes them in place."""
    index = json.loads((model / "model.safetensors.index.json").read_text())
    with (model / index["weight_map"][tensor]).open("r+b") as shard:
        [size] = struct.unpack("<Q", shard.read(8))
        start, end = json.loads(shard.read(size))[tensor]["data_offsets"]
        shard.seek(8 + size + start)
        data = np.frombuffer(shard.read(end - start), np.uint8).copy()
        change(data)
        shard.seek(8 + size + start)
        shard.write(data.tobytes())


def negate_inside_experts(model: Path) -> None:
    """Changes all of tiny-v3's routed experts, away from the start, middle and end of a tensor."""
    index = json.loads((model / "model.safetensors.index.json").read_text())
    for name in index["weight_map"]:
        if ".experts." in name and name.endswith("up_proj.weight"):
            edit_tensor(model, name, lambda data: data[4096:6144].__ixor__(0x80))


def add_unused_expert(model: Path, size: int) -> None:
    """Adds a shard with `size` bytes of routed experts that takes no space and is never hashed.

    The file is sparse, and has the record that `hf download --local-dir` leaves.
    """
    name, shard = "model.layers.1.mlp.experts.unused", model / "unused.safetensors"
    entry = {"dtype": "F8_E4M3", "shape": [size], "data_offsets": [0, size]}
    header = json.dumps({name: entry}).encode()
    with shard.open("wb") as file:
        file.write(struct.pack("<Q", len(header)) + header)
        file.truncate(8 + len(header) + size)
    record = model / ".cache/huggingface/download/unused.safetensors.metadata"
    record.parent.mkdir(parents=True)
    record.write_text(f"{'0' * 40}\n{'5' * 64}\n{shard.stat().st_ctime + 0.1}\n")
    index_path = model / "model.safetensors.index.json"
    index = json.loads(index_path.read_text())
    index["weight_map"][name] = shard.name
    index_path.write_text(json.dumps(index))


def write_byte_tokenizer(folder: Path) -> None:
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({symbol: i for i, symbol in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(SPECIAL_TOKENS)
    tokenizer.save(str(folder / "tokenizer.json"))
    settings = {"chat_template": CHAT_TEMPLATE, "eos_token": "<|im_end|>"}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))


def _llama_shapes(config: dict) -> dict[str, tuple[int, ...]]:
    hidden, width = config["hidden_size"], config["intermediate_size"]
    queries = config["num_attention_heads"] * config["head_dim"]
    keys = config["num_key_value_heads"] * config["head_dim"]
    layer: dict[str, tuple[int, ...]] = {
        "input_layernorm": (hidden,),
        "self_attn.q_proj": (queries, hidden),
        "self_attn.k_proj": (keys, hidden),
        "self_attn.v_proj": (keys, hidden),
        "self_attn.o_proj": (hidden, queries),
        "post_attention_layernorm": (hidden,),
        "mlp.gate_proj": (width, hidden),
        "mlp.up_proj": (width, hidden),
        "mlp.down_proj": (hidden, width),
    }
    return {
        "model.embed_tokens.weight": (config["vocab_size"], hidden),
        "model.norm.weight": (hidden,),
        "lm_head.weight": (config["vocab_size"], hidden),
    } | {
        f"model.layers.{index}.{name}.weight": shape
        for index in range(config["num_hidden_layers"])
        for name, shape in layer.items()
    }


def _random_tensor(random: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    """The values are large enough for sharp attention, so wrong KV changes the answer."""
    if len(shape) == 1:
        return random.uniform(0.5, 1.5, shape).astype(ml_dtypes.bfloat16)
    return random.normal(0, 1.5 / np.sqrt(shape[1]), shape).astype(ml_dtypes.bfloat16)
