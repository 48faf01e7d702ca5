#include "common/base/protos.h"

#include "google/protobuf/io/coded_stream.h"
#include "google/protobuf/io/zero_copy_stream_impl_lite.h"

namespace allstop {
namespace {

// Maps are written in key order, so equal content gives equal bytes.
std::string Canonical(const Message& message) {
  std::string bytes;
  {
    google::protobuf::io::StringOutputStream sink(&bytes);
    google::protobuf::io::CodedOutputStream output(&sink);
    output.SetSerializationDeterministic(true);
    (void)message.SerializeToCodedStream(&output);  // Fails only above 2 GiB.
  }
  return bytes;
}

}  // namespace

bool Same(const Message& a, const Message& b) { return Canonical(a) == Canonical(b); }

uint64_t DigestOf(const Message& message) { return std::hash<std::string>()(Canonical(message)); }

}  // namespace allstop
