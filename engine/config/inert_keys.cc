#include "engine/config/inert_keys.h"

#include <algorithm>

namespace tandem::engine {
namespace {

constexpr std::string_view kInertKeys[] = {
    // What transformers and conversion tools note for themselves.
    "attn_implementation", "auto_map", "base_model_ep_plan", "base_model_pp_plan",
    "base_model_tp_plan", "cache_implementation", "custom_pipelines", "dtype", "ep_size",
    "experts_implementation", "flash_attn", "hidden_sizes", "ignore_keys_at_rope_validation",
    "is_llama_config", "keys_to_ignore_at_inference", "max_seq_len", "max_sequence_length",
    "model_max_length", "model_name", "name_or_path", "pretraining_tp", "seq_length",
    "tokenizer_class", "torch_dtype", "transformers.js_config", "transformers_weights",
    "unsloth_fixed", "use_flash_attention", "use_flash_attention_2", "use_flash_attn",
    // Training.
    "aux_loss_alpha", "gradient_checkpointing", "initializer_range", "loss_type",
    "output_router_logits", "router_jitter_noise", "seq_aux",
    // transformers 4 writes these for any model.
    "chunk_size_feed_forward", "finetuning_task", "id2label", "is_decoder", "label2id",
    "num_labels", "output_attentions", "output_hidden_states", "output_scores", "prefix",
    "problem_type", "return_dict", "task_specific_params", "tf_legacy_loss", "tie_encoder_decoder",
    "torchscript", "use_bfloat16", "use_cache",
    // Defaults for generate(), which have moved to generation_config.json.
    "bad_words_ids", "begin_suppress_tokens", "do_sample", "early_stopping",
    "encoder_no_repeat_ngram_size", "epsilon_cutoff", "eta_cutoff", "max_length", "max_new_tokens",
    "min_length", "min_p", "no_repeat_ngram_size", "num_beam_groups", "num_beams",
    "num_return_sequences", "remove_invalid_values", "return_dict_in_generate", "suppress_tokens",
    "temperature", "top_k", "top_p", "typical_p"};

constexpr std::string_view kInertEndings[] = {"_dropout",  "_loss_coef", "_pdrop",  "_penalty",
                                              "_token_id", "_token_ids", "_version"};

}  // namespace

bool IsInertKey(std::string_view key) {
  return key.starts_with('_') || std::ranges::count(kInertKeys, key) > 0 ||
         std::ranges::any_of(kInertEndings, [&](auto ending) { return key.ends_with(ending); });
}

}  // namespace tandem::engine
