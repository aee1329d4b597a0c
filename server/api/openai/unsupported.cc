#include "server/api/openai/unsupported.h"

#include <nlohmann/json.hpp>

namespace tandem::server {
namespace {

// Each field comes with the values, besides null, at which it has no effect.
constexpr std::string_view kUnsupported = R"({
  "use_beam_search": [false], "length_penalty": [1],
  "bad_words": [[]], "allowed_token_ids": [], "logits_processors": [[]],
  "functions": [[]], "function_call": ["none", "auto"], "web_search_options": [],
  "structured_outputs": [], "guided_json": [],
  "guided_regex": [], "guided_choice": [], "guided_grammar": [],
  "json_schema": [], "grammar": [""], "regex": [], "ebnf": [], "structural_tag": [],
  "guided_whitespace_pattern": [], "custom_logit_processor": [], "stop_regex": [[]],
  "typical_p": [1], "top_a": [0], "tfs_z": [1], "top_n_sigma": [-1, 0], "mirostat": [0],
  "dry_multiplier": [0], "xtc_probability": [0], "dynatemp_range": [0], "repeat_penalty": [1],
  "no_repeat_ngram_size": [0], "n_predict": [-1], "max_new_tokens": [], "n_probs": [0],
  "lora": [[]], "lora_path": [], "no_stop_trim": [false], "return_hidden_states": [false],
  "include_reasoning": [true], "separate_reasoning": [true], "thinking_budget": [],
  "thinking_token_budget": [],
  "verbosity": ["medium"],
  "modalities": [["text"]], "audio": [], "prediction": [], "store": [false],
  "suffix": [""], "prompt_logprobs": [], "prompt_embeds": [],
  "chat_template": [], "documents": [[]],
  "truncate_prompt_tokens": [], "include_stop_str_in_output": [false],
  "priority": [0], "return_token_ids": [false], "return_tokens_as_token_ids": [false]
})";

}  // namespace

void RefuseUnsupported(const Field& request) {
  static const Json unsupported = *ParseObject(kUnsupported);
  for (const auto& [name, harmless] : unsupported.get_ref<const Json::object_t&>()) {
    const Field field = request[name];
    if (!field.present()) continue;
    if (std::find(harmless.begin(), harmless.end(), field.json()) != harmless.end()) continue;
    // Some clients send the limit under every name that a server may know.
    const bool is_limit = name == "n_predict" || name == "max_new_tokens";
    if (is_limit && field.json() == request["max_tokens"].json()) continue;
    field.Refuse(harmless.empty() ? "is not supported"
                                  : "is not supported, other than as " + Dump(harmless.back()));
  }
}

}  // namespace tandem::server
