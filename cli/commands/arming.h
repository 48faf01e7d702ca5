// The tables that `init` and `join` write, so that the fallback can power machines off. What a
// file has already is never changed.
#pragma once

#include <string>

#include "allstop/v1/node.pb.h"
#include "common/base/protos.h"
#include "common/base/status.h"
#include "common/metadata/metadata_service.h"

namespace allstop::cli {

// Nothing asks a metadata service unless `name` is set.
struct CloudOptions {
  // Asks the metadata service, with patience for a machine that has only just booted.
  absl::StatusOr<power::CloudMachine> Identify() const;

  std::string name;
  std::string metadata_url = power::kMetadataUrl;
};

// The head's [providers.CLOUD]. The metadata service gives the key that `keys` lacks.
absl::StatusOr<std::string> HeadProviderTable(const CloudOptions& cloud, const StringMap& keys);

// Adds to an agent's config file what the policy and the cloud call for, and says what the node
// will do when it loses the head.
absl::Status ArmNode(const std::string& config, const v1::FallbackPolicy& policy,
                     const CloudOptions& cloud, const power::CloudMachine& machine);

// Both fail, and change nothing, unless the result is valid TOML. The second puts a line below a
// table's header, or with an empty one, at the top of the file.
absl::Status AppendToConfig(const std::string& path, const std::string& tables);
absl::Status AddToConfig(const std::string& path, const std::string& header,
                         const std::string& line);

}  // namespace allstop::cli
