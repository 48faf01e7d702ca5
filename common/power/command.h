#pragma once

#include <memory>

#include "common/power/provider.h"

namespace allstop::power {

// Runs the admin's own `off` and `status` programs. docs/reference/providers.md has their contract.
std::shared_ptr<const Provider> ReadCommandProvider(const Config& table);

}  // namespace allstop::power
