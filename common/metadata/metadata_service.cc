#include "common/metadata/metadata_service.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "common/base/path.h"
#include "common/base/printable.h"
#include "common/http/http_call.h"
#include "common/model/names.h"

namespace allstop::power {
namespace {

absl::StatusOr<std::string> Ask(HttpCall call) {
  call.use_proxy = false;
  call.longest_answer = 1 << 20;
  const absl::StatusOr<std::string> answer = call.Make();
  if (!answer.ok()) return Annotate(answer.status(), call.url);
  return std::string(absl::StripAsciiWhitespace(*answer));
}

absl::StatusOr<CloudMachine> IdentifyOnAws(const MetadataService& service) {
  CloudMachine machine;
  ASSIGN_OR_RETURN(machine.instance_id, service.Get("/latest/meta-data/instance-id"));
  ASSIGN_OR_RETURN(machine.provider_keys["region"],
                   service.Get("/latest/meta-data/placement/region"));
  return machine;
}

absl::StatusOr<CloudMachine> IdentifyOnGcp(const MetadataService& service) {
  const std::string root = "/computeMetadata/v1/";
  // "projects/NUMBER/zones/ZONE".
  ASSIGN_OR_RETURN(const std::string zone, service.Get(root + "instance/zone"));
  ASSIGN_OR_RETURN(const std::string name, service.Get(root + "instance/name"));
  CloudMachine machine{absl::StrCat(BaseName(zone), "/", name)};
  ASSIGN_OR_RETURN(machine.provider_keys["project"], service.Get(root + "project/project-id"));
  return machine;
}

// "/subscriptions/ID/resourceGroups/GROUP/providers/Microsoft.Compute/" is followed by
// "virtualMachines/NAME", or "virtualMachineScaleSets/SET/virtualMachines/MEMBER". A member of a
// uniform set is a number. Any other is an ordinary VM of that name.
absl::StatusOr<CloudMachine> IdentifyOnAzure(const MetadataService& service) {
  ASSIGN_OR_RETURN(
      const std::string id,
      service.Get("/metadata/instance/compute/resourceId?api-version=2021-02-01&format=text"));
  const std::vector<std::string> words = absl::StrSplit(id, '/');
  if (words.size() != 9 && words.size() != 11) return UnexpectedMetadata(id);
  const bool uniform = words.size() == 11 && std::ranges::all_of(words[10], absl::ascii_isdigit);
  return CloudMachine{absl::StrCat(words[4], "/", uniform ? words[8] + "/" : "", words.back()),
                      {{"subscription", words[2]}}};
}

}  // namespace

std::vector<std::string> CloudNames() { return {"aws", "gcp", "azure"}; }

bool IsCloud(const std::string& name) { return std::ranges::count(CloudNames(), name) > 0; }

absl::StatusOr<MetadataService> MetadataService::At(std::string cloud, absl::string_view url) {
  if (!absl::StartsWith(url, "http://") && !absl::StartsWith(url, "https://")) {
    return Invalid("expected a URL that starts with http:// or https://");
  }
  return MetadataService(std::move(cloud), std::string(absl::StripSuffix(url, "/")));
}

absl::StatusOr<std::string> MetadataService::Get(const std::string& path) const {
  return Ask({.url = url_ + path, .headers = Headers(), .timeout = absl::Seconds(2)});
}

absl::StatusOr<CloudMachine> MetadataService::Identify() const {
  const auto identify =
      cloud_ == "aws" ? IdentifyOnAws : (cloud_ == "gcp" ? IdentifyOnGcp : IdentifyOnAzure);
  ASSIGN_OR_RETURN(CloudMachine machine, identify(*this));
  if (!CheckInstanceId(machine.instance_id).ok()) return UnexpectedMetadata(machine.instance_id);
  for (const auto& [key, value] : machine.provider_keys) {
    if (!CheckInstanceId(value).ok()) return UnexpectedMetadata(value);
  }
  return machine;
}

std::vector<std::string> MetadataService::Headers() const {
  if (cloud_ == "gcp") return {"Metadata-Flavor: Google"};
  if (cloud_ == "azure") return {"Metadata: true"};
  // None, for IMDSv1, if no token can be had. Beyond the hop limit its answer never arrives.
  const absl::StatusOr<std::string> token =
      Ask({.method = "PUT",
           .url = url_ + "/latest/api/token",
           .headers = {"X-aws-ec2-metadata-token-ttl-seconds: 60", "Content-Length: 0"},
           .timeout = absl::Seconds(1)});
  if (!token.ok() || !std::ranges::all_of(*token, absl::ascii_isgraph)) return {};
  return {"X-aws-ec2-metadata-token: " + *token};
}

absl::Status UnexpectedMetadata(const std::string& answer) {
  return absl::UnknownError("the metadata service answered " + Quote(answer));
}

}  // namespace allstop::power
