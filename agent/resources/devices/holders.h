#pragma once

#include <string>

#include "agent/resources/claims/holder.h"
#include "common/base/status.h"

namespace allstop::resources {

// Adds those who have the file open to `listing`. Fails if they may not be all.
absl::Status ListFileHolders(const std::string& path, const SearchedParts& parts,
                             wire::HolderListing& listing);

}  // namespace allstop::resources
