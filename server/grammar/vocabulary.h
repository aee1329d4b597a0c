#pragma once

#include <set>
#include <string>
#include <string_view>

#include "server/grammar/answer_grammar.h"
#include "server/text/chat/tool_format.h"
#include "server/text/tokenizer.h"
#include "tandem/cluster/worker.pb.h"

namespace tandem::server {

// The bytes that each token stands for in a grammar. A special token gets no bytes, so that no
// grammar allows it, unless it is a marker of reasoning or of some format of tool calls. The result
// does not depend on the chat template, so all routers of a model agree on it.
// The tokens of text::PartMarkers() begin with kMarkerTokenPrefix.
//
// It is inline so that the grammar library need not link the protocol buffers.
inline cluster::Vocabulary VocabularyOf(const text::Tokenizer& tokenizer) {
  std::string markup = fmt::format("{}{}", text::kThink, text::kEndThink);
  for (const text::ToolFormat& format : text::ToolFormats()) {
    markup += fmt::format("{}{}{}", format.calls_begin, format.Write("", ""), format.calls_end);
  }
  std::set<Token> markers;
  for (const std::string_view marker : text::PartMarkers()) {
    if (const std::optional<Token> token = tokenizer.Find(marker)) markers.insert(*token);
  }
  cluster::Vocabulary vocabulary;
  for (Token token = 0; token < tokenizer.Size(); ++token) {
    std::string bytes(tokenizer.Bytes(token));
    if (markers.contains(token)) {
      bytes.insert(0, 1, kMarkerTokenPrefix);
    } else if (bytes.find(kMarkerTokenPrefix) != std::string::npos ||
               (tokenizer.IsSpecial(token) && markup.find(bytes) == std::string::npos)) {
      bytes.clear();
    }
    vocabulary.mutable_bytes()->append(bytes);
    vocabulary.add_lengths(bytes.size());
  }
  return vocabulary;
}

}  // namespace tandem::server
