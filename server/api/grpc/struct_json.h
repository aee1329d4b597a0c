#pragma once

#include <google/protobuf/struct.pb.h>

#include "server/json/json.h"

namespace tandem::server {

// Converts as proto JSON does: a whole number becomes an integer, so that a template prints 3 and
// not 3.0, and a number that is not finite becomes a string. A Struct keeps no order, so keys are
// sorted. The recursion is as deep as the message, which Protobuf's parser bounds.
Json JsonOfStruct(const google::protobuf::Struct& object);

}  // namespace tandem::server
