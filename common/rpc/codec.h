// Between our types and gRPC's, for the client and the server's transport.
#pragma once

#include <string>

#include "common/base/protos.h"
#include "grpcpp/support/byte_buffer.h"

namespace allstop::rpc {

inline constexpr char kReasonTrailer[] = "allstop-reason";
// Sent in place of the reason kNotLeading. A client that knows nothing of elections then sees
// UNAVAILABLE without a reason, takes the head for absent, and turns to the agents.
inline constexpr char kNotLeadingTrailer[] = "allstop-not-leading";

inline grpc::ByteBuffer BufferOf(const std::string& bytes) {
  const grpc::Slice slice(bytes);
  return {&slice, 1};
}

inline bool Decode(const grpc::ByteBuffer& buffer, Message& message) {
  grpc::Slice slice;
  return (buffer.TrySingleSlice(&slice).ok() || buffer.DumpToSingleSlice(&slice).ok()) &&
         message.ParseFromArray(slice.begin(), static_cast<int>(slice.size()));
}

}  // namespace allstop::rpc
