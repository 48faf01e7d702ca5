// What a cloud tells a machine about itself.
#pragma once

#include <map>
#include <string>
#include <utility>
#include <vector>

#include "common/base/status.h"

namespace allstop::power {

// The same in all three clouds. A name would add DNS to what can fail.
inline constexpr char kMetadataUrl[] = "http://169.254.169.254";

// The providers' types that have a metadata service.
std::vector<std::string> CloudNames();
bool IsCloud(const std::string& name);

// A machine as the provider for its cloud needs to know it.
struct CloudMachine {
  std::string instance_id;
  // For the provider's table: the region, project or subscription.
  std::map<std::string, std::string> provider_keys;
};

// Each method blocks for a few seconds at most.
class MetadataService {
 public:
  // `cloud` is one of CloudNames.
  static absl::StatusOr<MetadataService> At(std::string cloud, absl::string_view url);

  // The text at a path such as "/latest/meta-data/instance-id", or NOT_FOUND.
  absl::StatusOr<std::string> Get(const std::string& path) const;

  absl::StatusOr<CloudMachine> Identify() const;

 private:
  MetadataService(std::string cloud, std::string url)
      : cloud_(std::move(cloud)), url_(std::move(url)) {}

  std::vector<std::string> Headers() const;

  std::string cloud_;
  std::string url_;
};

// The error for an answer that cannot be understood.
absl::Status UnexpectedMetadata(const std::string& answer);

}  // namespace allstop::power
