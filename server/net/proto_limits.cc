#include "server/net/proto_limits.h"

#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/wire_format_lite.h>

#include <algorithm>

#include "server/json/json.h"

namespace tandem::server {
namespace {

using google::protobuf::Descriptor;
using google::protobuf::FieldDescriptor;
using google::protobuf::internal::WireFormatLite;
using google::protobuf::io::CodedInputStream;

absl::Status NotProtobuf(const Descriptor& type) {
  return InvalidArgument("the request is not a valid {}, or has text that is not UTF-8",
                         type.full_name());
}

absl::Status CountValues(std::span<const uint8_t> bytes, const Descriptor& type, int depth,
                         size_t& values) {
  if (const int max = CodedInputStream::GetDefaultRecursionLimit(); depth > max) {
    return InvalidArgument("the request is nested more than {} messages deep", max);
  }
  CodedInputStream in(bytes.data(), static_cast<int>(bytes.size()));
  for (uint32_t tag = in.ReadTag(); tag != 0; tag = in.ReadTag()) {
    const WireFormatLite::WireType wire = WireFormatLite::GetTagWireType(tag);
    if (wire == WireFormatLite::WIRETYPE_LENGTH_DELIMITED) {
      int length = 0;
      if (!in.ReadVarintSizeAsInt(&length) || !in.Skip(length)) return NotProtobuf(type);
      const auto inner = bytes.first(in.CurrentPosition()).last(length);
      const FieldDescriptor* field = type.FindFieldByNumber(WireFormatLite::GetTagFieldNumber(tag));
      if (field != nullptr && field->message_type() != nullptr) {
        RETURN_IF_ERROR(CountValues(inner, *field->message_type(), depth + 1, values));
      } else if (field != nullptr && field->is_packable()) {
        values += std::ranges::count_if(inner, [](uint8_t byte) { return byte < 0x80; });
      }
    } else if (wire == WireFormatLite::WIRETYPE_START_GROUP ||
               !WireFormatLite::SkipField(&in, tag)) {
      return NotProtobuf(type);
    }
    if (++values > kMaxJsonValues) {
      return InvalidArgument("the request has more than {} values", kMaxJsonValues);
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<size_t> DecodeWithinLimits(std::span<const uint8_t> bytes,
                                          google::protobuf::Message& message) {
  const Descriptor& type = *message.GetDescriptor();
  size_t values = 0;
  RETURN_IF_ERROR(CountValues(bytes, type, 0, values));
  const bool parsed = message.ParseFromArray(bytes.data(), static_cast<int>(bytes.size()));
  if (!parsed) return NotProtobuf(type);
  return values;
}

}  // namespace tandem::server
