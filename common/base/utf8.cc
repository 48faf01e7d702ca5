#include "common/base/utf8.h"

#include "common/base/printable.h"
#include "google/protobuf/descriptor.h"
#include "google/protobuf/unknown_field_set.h"

namespace allstop {
namespace {

using google::protobuf::FieldDescriptor;
using google::protobuf::UnknownField;

// Works on the wire format, where a `string` is just bytes. None of our messages contains its own
// type, which bounds the recursion.
bool Mend(const google::protobuf::Descriptor& type, std::string& bytes) {
  google::protobuf::UnknownFieldSet fields;
  if (!fields.ParseFromString(bytes)) return false;
  for (int i = 0; i < fields.field_count(); ++i) {
    UnknownField& field = *fields.mutable_field(i);
    const FieldDescriptor* known = type.FindFieldByNumber(field.number());
    if (known == nullptr || field.type() != UnknownField::TYPE_LENGTH_DELIMITED) continue;
    std::string& value = *field.mutable_length_delimited();
    if (known->type() == FieldDescriptor::TYPE_STRING) value = AsUtf8(value);
    if (known->message_type() != nullptr && !Mend(*known->message_type(), value)) return false;
  }
  return fields.SerializeToString(&bytes);
}

}  // namespace

std::string AsUtf8(absl::string_view text) {
  return IsUtf8(text) ? std::string(text) : Printable(text);
}

bool ParseMending(absl::string_view bytes, Message& message) {
  if (message.ParseFromArray(bytes.data(), static_cast<int>(bytes.size()))) return true;
  std::string mended(bytes);
  return Mend(*message.GetDescriptor(), mended) && message.ParseFromString(mended);
}

}  // namespace allstop
