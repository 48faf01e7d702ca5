#pragma once

#include <memory>
#include <string>

#include "common/store/store.h"

namespace allstop {

// The value is the file's SQLite application id.
enum class StoreKind { kHead = 0x416c4864, kAgent = 0x416c4167 };

// Creates the file if there is none. One that is damaged, newer or of another kind is an error, and
// is left as it is. Damage within a long history shows only when that part of it is read.
absl::StatusOr<std::unique_ptr<Store>> OpenSqliteStore(const std::string& path, StoreKind kind);

}  // namespace allstop
