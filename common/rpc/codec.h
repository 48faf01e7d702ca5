// Between our types and gRPC's. For the .cc files of this folder only.
#pragma once

#include <string>

#include "common/base/protos.h"
#include "common/base/status.h"
#include "google/protobuf/descriptor.h"
#include "grpcpp/support/byte_buffer.h"

namespace allstop::rpc {

inline constexpr char kReasonTrailer[] = "allstop-reason";
// Stands for that reason. A client that knows nothing of elections then sees UNAVAILABLE without a
// reason, takes the head for absent, and turns to the agents.
inline constexpr char kNotLeadingTrailer[] = "allstop-not-leading";

inline const google::protobuf::MethodDescriptor& MethodFor(
    const google::protobuf::Descriptor& request) {
  const google::protobuf::FileDescriptor& file = *request.file();
  for (int s = 0; s < file.service_count(); ++s) {
    for (int m = 0; m < file.service(s)->method_count(); ++m) {
      if (file.service(s)->method(m)->input_type() == &request) return *file.service(s)->method(m);
    }
  }
  CheckFailed("some method takes the request", __FILE__, __LINE__);
}

inline std::string PathOf(const google::protobuf::MethodDescriptor& method) {
  return absl::StrCat("/", method.service()->full_name(), "/", method.name());
}

inline grpc::ByteBuffer Encode(const Message& message) {
  const grpc::Slice slice(message.SerializeAsString());
  return {&slice, 1};
}

inline bool Decode(const grpc::ByteBuffer& buffer, Message& message) {
  grpc::Slice slice;
  return (buffer.TrySingleSlice(&slice).ok() || buffer.DumpToSingleSlice(&slice).ok()) &&
         message.ParseFromArray(slice.begin(), static_cast<int>(slice.size()));
}

}  // namespace allstop::rpc
