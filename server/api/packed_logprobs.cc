#include "server/api/packed_logprobs.h"

#include <google/protobuf/io/coded_stream.h>

#include <algorithm>
#include <bit>

// A position is a varint with the number of top tokens and whether it is scored, a varint with its
// text offset, and then the chosen token and the top ones. A token is a varint and a float.
namespace tandem::server {

void PackedLogprobs::push_back(const TokenLogprobs& position) {
  using Writer = google::protobuf::io::CodedOutputStream;
  constexpr size_t kMaxVarintBytes = 5;
  if (size_++ % kBlockPositions == 0) blocks_.emplace_back();
  std::string& block = blocks_.back();
  const size_t before = block.size();
  block.resize(before + (position.top.size() + 2) * 2 * kMaxVarintBytes);

  auto* const begin = reinterpret_cast<uint8_t*>(block.data());
  uint8_t* end = begin + before;
  const auto write = [&](const Logprob& scored) {
    end = Writer::WriteVarint32ToArray(scored.token, end);
    end = Writer::WriteLittleEndian32ToArray(std::bit_cast<uint32_t>(scored.logprob), end);
  };
  end = Writer::WriteVarint32ToArray(2 * position.top.size() + (position.scored ? 1 : 0), end);
  end = Writer::WriteVarint32ToArray(position.text_offset, end);
  write(position.chosen);
  for (const Logprob& scored : position.top) write(scored);

  block.resize(end - begin);
  bytes_ += block.size() - before;
  if (size_ % kBlockPositions == 0) block.shrink_to_fit();
}

void PackedLogprobs::Append(const PackedLogprobs& next) {
  for (size_t block = 0; block < next.blocks(); ++block) {
    for (const TokenLogprobs& position : next.Unpack(block)) push_back(position);
  }
}

std::vector<TokenLogprobs> PackedLogprobs::Unpack(size_t block) const {
  const std::string& bytes = blocks_.at(block);
  google::protobuf::io::CodedInputStream in(reinterpret_cast<const uint8_t*>(bytes.data()),
                                            static_cast<int>(bytes.size()));
  const auto read_varint = [&] {
    uint32_t value = 0;
    TANDEM_CHECK(in.ReadVarint32(&value));
    return static_cast<int>(value);
  };
  const auto read = [&](Logprob& scored) {
    scored.token = read_varint();
    uint32_t bits = 0;
    TANDEM_CHECK(in.ReadLittleEndian32(&bits));
    scored.logprob = std::bit_cast<float>(bits);
  };
  std::vector<TokenLogprobs> positions(PositionsIn(block));
  for (TokenLogprobs& position : positions) {
    const int header = read_varint();
    position.top.resize(header / 2);
    position.scored = header % 2 == 1;
    position.text_offset = read_varint();
    read(position.chosen);
    for (Logprob& scored : position.top) read(scored);
  }
  return positions;
}

PackedLogprobs PackedLogprobs::Block(size_t block) const {
  PackedLogprobs one;
  one.bytes_ = one.blocks_.emplace_back(blocks_.at(block)).size();
  one.size_ = PositionsIn(block);
  return one;
}

size_t PackedLogprobs::PositionsIn(size_t block) const {
  return std::min(kBlockPositions, size_ - block * kBlockPositions);
}

}  // namespace tandem::server
