#include "common/power/providers.h"

#include "common/power/aws.h"
#include "common/power/azure.h"
#include "common/power/command.h"
#include "common/power/fence_agent.h"
#include "common/power/gcp.h"
#include "common/power/local.h"

namespace allstop::power {

std::shared_ptr<const Provider> ReadProvider(const Config& table) {
  using Reader = std::shared_ptr<const Provider> (*)(const Config&);
  const std::map<std::string, Reader> readers = {
      {"aws", ReadAwsProvider},         {"azure", ReadAzureProvider},
      {"command", ReadCommandProvider}, {"fence-agent", ReadFenceAgentProvider},
      {"gcp", ReadGcpProvider},         {"local", ReadLocalProvider},
  };
  std::vector<std::string> types;
  types.reserve(readers.size());
  for (const auto& [type, reader] : readers) types.push_back(type);

  const auto reader = readers.find(table.Require("type").Choice("type", types));
  if (reader != readers.end()) return reader->second(table);
  for (const std::string& key : table.Keys()) table.Has(key);  // The type is the error to show.
  return nullptr;
}

Providers ReadProviders(const Config& file) {
  Providers providers;
  const Config tables = file.Table("providers");
  for (const std::string& name : tables.Keys()) providers[name] = ReadProvider(tables.Table(name));
  return providers;
}

}  // namespace allstop::power
