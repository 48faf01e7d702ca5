// Every method has a request type of its own, so that type is all it takes to name a method.
#pragma once

#include <string>

#include "absl/strings/str_cat.h"
#include "common/base/status.h"
#include "google/protobuf/descriptor.h"

namespace allstop::rpc {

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

// The method's name on the wire.
inline std::string PathOf(const google::protobuf::MethodDescriptor& method) {
  return absl::StrCat("/", method.service()->full_name(), "/", method.name());
}

}  // namespace allstop::rpc
