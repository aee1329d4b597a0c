"""Small checkpoints with random weights, in the structure and file layout of published ones."""

import json
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors.torch import load_file, save_file

BLOCK = 128
# Sizes are not multiples of 64 unless a format needs it, so that the kernels' tail paths run.
SMALL = {"vocab_size": 211, "num_hidden_layers": 2, "hidden_size": 72, "intermediate_size": 104}
YARN = {"type": "yarn", "original_max_position_embeddings": 4096, "beta_slow": 1}
FP8 = {
    "activation_scheme": "dynamic",
    "fmt": "e4m3",
    "quant_method": "fp8",
    "weight_block_size": [BLOCK, BLOCK],
}
GRANITE = SMALL | {
    "model_type": "granitemoe", "num_local_experts": 8, "num_experts_per_tok": 3,
    "embedding_multiplier": 1.7, "residual_multiplier": 0.6, "logits_scaling": 1.5,
    "tie_word_embeddings": True, "rope_theta": 1.5e6, "rope_scaling": None,
}  # fmt: skip
QWEN3_MOE: dict[str, Any] = SMALL | {
    "model_type": "qwen3_moe", "num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 32,
    "norm_topk_prob": True, "decoder_sparse_step": 1, "mlp_only_layers": [], "rope_theta": 1e6,
    "max_window_layers": 2, "sliding_window": None, "use_sliding_window": False,
}  # fmt: skip


@dataclass(frozen=True)
class Model:
    config: dict[str, Any]
    dtype: torch.dtype = torch.bfloat16
    shard_size: str = "1GB"
    # Whether config.json is `config` itself, in the old spelling, instead of what is saved today.
    as_published: bool = False
    # The type of the FP8 block scales.
    scale_dtype: torch.dtype = torch.float32


MODELS = {
    "llama3": Model(
        SMALL | {
            "model_type": "llama", "num_attention_heads": 4, "num_key_value_heads": 1,
            "head_dim": 32, "attention_bias": True, "max_position_embeddings": 1024,
            "rope_theta": 5000, "rms_norm_eps": 1e-5,
            "rope_scaling": {
                "rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0,
                "high_freq_factor": 4.0, "original_max_position_embeddings": 128,
            },
        },
        torch.float32, shard_size="200KB",
    ),
    "qwen2": Model(
        SMALL | {
            "model_type": "qwen2", "hidden_size": 112, "num_attention_heads": 7,
            "num_key_value_heads": 1, "tie_word_embeddings": True, "rope_theta": 1e6,
            "sliding_window": 32, "use_sliding_window": False, "max_window_layers": 1,
        },
        torch.float16, as_published=True,
    ),
    "qwen3": Model(
        SMALL | {
            "model_type": "qwen3", "hidden_size": 50, "intermediate_size": 77,
            "num_attention_heads": 6, "num_key_value_heads": 3, "head_dim": 48, "rope_theta": 1e6,
        },
    ),
    "v2-lite": Model(
        SMALL | {
            "model_type": "deepseek_v2", "num_attention_heads": 3, "q_lora_rank": None,
            "qk_nope_head_dim": 32, "v_head_dim": 16, "first_k_dense_replace": 1,
            "n_routed_experts": 12, "num_experts_per_tok": 6, "n_shared_experts": 2,
            "moe_intermediate_size": 22, "n_group": 1, "topk_group": 1, "topk_method": "greedy",
            "scoring_func": "softmax", "norm_topk_prob": False, "routed_scaling_factor": 1.0,
            "max_position_embeddings": 163840, "rope_theta": 10000,
            "rope_scaling": YARN | {
                "factor": 40, "beta_fast": 32, "mscale": 0.707, "mscale_all_dim": 0.707,
            },
        },
        as_published=True,
    ),
    "kimi-k2": Model(
        SMALL | {
            "model_type": "kimi_k2", "hidden_size": 136, "intermediate_size": 152,
            "num_attention_heads": 2, "num_key_value_heads": 2, "q_lora_rank": 144,
            "first_k_dense_replace": 1, "n_routed_experts": 12, "num_experts_per_tok": 8,
            "n_shared_experts": 1, "moe_intermediate_size": 40, "n_group": 1, "topk_group": 1,
            "topk_method": "noaux_tc", "scoring_func": "sigmoid", "norm_topk_prob": True,
            "routed_scaling_factor": 2.827, "num_nextn_predict_layers": 0,
            "max_position_embeddings": 131072, "rope_theta": 50000.0,
            "rope_scaling": YARN | {
                "factor": 32.0, "beta_fast": 1.0, "mscale": 1.0, "mscale_all_dim": 1.0,
            },
            "quantization_config": FP8,
        },
        as_published=True,
    ),
    "granitemoe": Model(
        GRANITE | {
            "hidden_size": 96, "intermediate_size": 40, "num_attention_heads": 6,
            "num_key_value_heads": 2, "attention_multiplier": 0.4,
        },
        as_published=True,
    ),
    # An expert is one block wide, so that no block spans the gate and up halves of input_linear.
    "granitemoe-fp8": Model(
        GRANITE | {
            "hidden_size": 144, "intermediate_size": BLOCK, "num_attention_heads": 3,
            "num_key_value_heads": 1, "attention_multiplier": 0.22, "quantization_config": FP8,
        },
        as_published=True,
    ),
    # The last three keys are in Qwen3-Coder's config.json, and transformers does not read them.
    "qwen3-moe": Model(
        QWEN3_MOE | {
            "num_experts": 12, "num_experts_per_tok": 4, "moe_intermediate_size": 24,
            "qkv_bias": False, "use_qk_norm": True, "shared_expert_intermediate_size": 0,
        },
        as_published=True,
    ),
    "qwen3-moe-fp8": Model(
        QWEN3_MOE | {
            "hidden_size": 136, "num_experts": 8, "num_experts_per_tok": 3,
            "moe_intermediate_size": 40,
            "quantization_config": FP8 | {"modules_to_not_convert": ["lm_head", "mlp.gate"]},
        },
        as_published=True, scale_dtype=torch.bfloat16,
    ),
    # Only layers 1 and 5 have experts, so dense layers come first, between them and last.
    "qwen3-moe-mixed": Model(
        SMALL | {
            "model_type": "qwen3_moe", "num_hidden_layers": 7, "hidden_size": 48,
            "intermediate_size": 56, "num_attention_heads": 3, "num_key_value_heads": 1,
            "num_experts": 8, "num_experts_per_tok": 3, "moe_intermediate_size": 40,
            "norm_topk_prob": False, "decoder_sparse_step": 2, "mlp_only_layers": [3],
        },
    ),
}  # fmt: skip


def to_config(settings: dict[str, Any]) -> Any:
    """The config under which transformers computes what `settings` describe.

    Kimi-K2 runs as DeepSeek-V3, and quantization is left out because `read` dequantizes.
    transformers ignores YaRN's `attn_factor`, so it gets the equivalent `attention_factor`, by
    SGLang's formula.
    """
    settings = json.loads(json.dumps(settings))
    settings.pop("quantization_config", None)
    rope = settings.get("rope_parameters") or {}
    if "attn_factor" in rope:
        rope["attention_factor"] = rope.pop("attn_factor") * (1 + 0.1 * math.log(rope["factor"]))
    model_type = settings.pop("model_type").replace("kimi_k2", "deepseek_v3")
    return transformers.AutoConfig.for_model(model_type, **settings)


def randomize(model: Any) -> None:
    """Draws weights large enough that every part matters and that attention is sharp."""
    for name, tensor in model.state_dict().items():
        if "norm" in name:
            tensor.normal_(0, 0.3).exp_()
        elif name.endswith("bias"):
            tensor.normal_(0, 0.1 if "correction" in name else 0.5)
        elif "embed" in name:
            tensor.normal_(0, 0.2 if model.config.tie_word_embeddings else 0.7)
        else:
            tensor.normal_(0, tensor.shape[-1] ** -0.5)


def quantize_file(path: Path, scale_dtype: torch.dtype) -> None:
    """Makes the projections FP8, with scales that differ enough for a misread one to show."""
    tensors = load_file(path)
    for name in [name for name in tensors if "_proj" in name or "_linear" in name]:
        weight = tensors[name].float()
        blocks = [-(-size // BLOCK) for size in weight.shape[-2:]]
        scales = 1 + 3 * torch.rand([*weight.shape[:-2], *blocks])
        scales = (scales * (weight.abs().max() / 448)).to(scale_dtype)
        tensors[name] = (weight / spread(scales, weight)).to(torch.float8_e4m3fn)
        tensors[name + "_scale_inv"] = scales
    save_file(tensors, path, {"format": "pt"})


def spread(scales: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    """One scale for each element of `weight`, which is [N, K] or [experts, N, K]."""
    rows, columns = weight.shape[-2:]
    repeated = scales.float().repeat_interleave(BLOCK, -2).repeat_interleave(BLOCK, -1)
    return repeated[..., :rows, :columns]


def write(spec: Model, folder: Path) -> None:
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(to_config(spec.config))
    randomize(model)
    model.to(spec.dtype).save_pretrained(folder, max_shard_size=spec.shard_size)
    (folder / "generation_config.json").unlink()
    if spec.as_published:
        (folder / "config.json").write_text(json.dumps(spec.config, indent=1) + "\n")
    if "quantization_config" in spec.config:
        quantize_file(folder / "model.safetensors", spec.scale_dtype)


def read(folder: Path, changes: dict[str, Any], dtype: torch.dtype) -> Any:
    """The model from the checkpoint's own bytes, with `changes` to its config.json."""
    config = to_config(json.loads((folder / "config.json").read_text()) | changes)
    weights: dict[str, torch.Tensor] = {}
    for shard in folder.glob("*.safetensors"):
        weights |= {name: tensor.float() for name, tensor in load_file(shard).items()}
    for name in [name for name in weights if name.endswith("_scale_inv")]:
        weight = weights[name.removesuffix("_scale_inv")]
        weight *= spread(weights.pop(name), weight)
    model_class = transformers.MODEL_FOR_CAUSAL_LM_MAPPING[type(config)]
    model, report = model_class.from_pretrained(
        None,
        config=config,
        state_dict=weights,
        dtype=dtype,
        experts_implementation="eager",
        output_loading_info=True,
    )
    assert not any(report.values()), report
    return model.eval()
