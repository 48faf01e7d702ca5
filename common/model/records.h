// What a store holds: ordered keys, with protobuf messages as values.
#pragma once

#include <map>
#include <optional>
#include <string>

namespace allstop {

// Raised, with a migration, when an older release could not read what a newer one stores.
inline constexpr int kStoreFormat = 1;

using Records = std::map<std::string, std::string>;

// A key without a value is deleted.
using Changes = std::map<std::string, std::optional<std::string>>;

}  // namespace allstop
