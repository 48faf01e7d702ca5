#include "common/power/json.h"

#include "absl/strings/str_split.h"
#include "common/base/printable.h"

namespace allstop::power {

absl::StatusOr<Json> ParseJson(const std::string& text) {
  Json json = Json::parse(text, /*cb=*/nullptr, /*allow_exceptions=*/false);
  if (json.is_discarded()) return absl::UnknownError("expected JSON, not " + Quote(text));
  return json;
}

const Json& At(const Json& json, absl::string_view path) {
  static const Json* const kNull = new Json();
  const Json* value = &json;
  for (const absl::string_view key : absl::StrSplit(path, '.')) {
    const auto found = value->find(std::string(key));
    if (found == value->end()) return *kNull;
    value = &*found;
  }
  return *value;
}

std::string TextAt(const Json& json, absl::string_view path) {
  const Json& value = At(json, path);
  return value.is_string() ? value.get<std::string>() : "";
}

bool TrueAt(const Json& json, absl::string_view path) {
  const Json& value = At(json, path);
  return value.is_boolean() && value.get<bool>();
}

const Json::array_t& ListAt(const Json& json, absl::string_view path) {
  static const auto* const kEmpty = new Json::array_t();
  const Json& value = At(json, path);
  return value.is_array() ? value.get_ref<const Json::array_t&>() : *kEmpty;
}

absl::StatusOr<absl::Time> TimeAt(const Json& json, absl::string_view path) {
  const std::string text = TextAt(json, path);
  absl::Time time;
  // Abseil also reads "infinite-past" and "infinite-future".
  if (absl::ParseTime(absl::RFC3339_full, text, &time, nullptr) && time != absl::InfinitePast() &&
      time != absl::InfiniteFuture()) {
    return time;
  }
  return absl::UnknownError(absl::StrCat("expected a time as ", path, ", not ", Quote(text)));
}

}  // namespace allstop::power
