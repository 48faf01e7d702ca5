// Short names and small helpers for the generated messages.
#pragma once

#include <cstdint>
#include <string>

#include "google/protobuf/message.h"

namespace allstop {

namespace internal::v1 {}
namespace wire = internal::v1;

using Message = google::protobuf::Message;
using StringMap = google::protobuf::Map<std::string, std::string>;
template <typename T>
using Repeated = google::protobuf::RepeatedPtrField<T>;

// Whether two messages of one type have the same content.
bool Same(const Message& a, const Message& b);

// A hash of the content. It is the same in every run of one program.
uint64_t DigestOf(const Message& message);

}  // namespace allstop
