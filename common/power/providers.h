// The kinds of provider, as a config file names them.
#pragma once

#include <map>
#include <memory>
#include <string>

#include "common/config/config.h"
#include "common/power/provider.h"

namespace allstop::power {

using Providers = std::map<std::string, std::shared_ptr<const Provider>>;

// Reads one provider's table, whose `type` picks the kind. Errors are noted in `table`, and the
// result must not be used unless Config::Finish succeeds.
std::shared_ptr<const Provider> ReadProvider(const Config& table);

// Reads the tables [providers.NAME] of a file.
Providers ReadProviders(const Config& file);

}  // namespace allstop::power
