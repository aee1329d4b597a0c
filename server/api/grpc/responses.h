// Writes events as tandem.v1's messages. `Response` is ChatCompletion, ChatCompletionChunk or
// Completion.
#pragma once

#include <grpcpp/support/byte_buffer.h>

#include <optional>
#include <string>
#include <vector>

#include "server/frontend/call.h"
#include "server/frontend/served_model.h"
#include "tandem/v1/chat.pb.h"

namespace tandem::server {

// Serializes the chunks of one stream. Not thread-safe.
template <typename Response>
class ChunkSerializer {
 public:
  // The call must have had an event. `model` must outlive this.
  ChunkSerializer(const Call& call, const ServedModel& model);

  grpc::ByteBuffer Serialize(ChoiceDelta delta) const;
  grpc::ByteBuffer Serialize(const Usage& usage) const;

 private:
  const ServedModel& model_;
  // The fields that all chunks have, serialized.
  const std::string envelope_;
};

// Serializes an unstreamed response a piece at a time. The parsed form of a message takes many
// times the memory of its bytes, so only one piece has that form at once. Not thread-safe.
template <typename Response>
class ResponseSerializer {
 public:
  // The call must have had an event. `model` must outlive this.
  ResponseSerializer(const Call& call, const ServedModel& model);

  // Whether the latest choice has log-probabilities that are still to be serialized.
  bool in_choice() const { return next_block_ < logprobs_.blocks(); }
  // Both return the number of bytes that they allocated. A choice may begin once the last has
  // ended.
  size_t BeginChoice(ChoiceDelta delta);
  size_t ContinueChoice();
  grpc::ByteBuffer Finish(const Usage& usage);

 private:
  void FrameChoice();

  const ServedModel& model_;
  std::vector<grpc::Slice> slices_;
  // Where the latest choice, and its log-probabilities, begin in `slices_`.
  size_t choice_begin_ = 0;
  size_t logprobs_begin_ = 0;
  PackedLogprobs logprobs_;
  size_t next_block_ = 0;
};

}  // namespace tandem::server
