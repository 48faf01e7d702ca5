#include "head/kubernetes/kubernetes_json.h"

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_split.h"
#include "common/base/printable.h"
#include "common/os/files.h"
#include "common/os/input_file.h"
#include "common/power/json.h"
#include "common/tls/certificates.h"

namespace allstop::head {
namespace {

using power::At;
using power::Json;
using power::ListAt;
using power::ParseJson;
using power::TextAt;

constexpr int kHttpGone = 410;

// It goes into URLs.
absl::StatusOr<std::string> VersionOf(const Json& object) {
  std::string version = TextAt(object, "metadata.resourceVersion");
  if (!version.empty() && std::ranges::all_of(version, absl::ascii_isalnum)) return version;
  return absl::UnknownError(Quote(version) + " is not a resource version");
}

JobSnapshot::Pod PodOf(const Json& object) {
  JobSnapshot::Pod pod{.name = Printable(TextAt(object, "metadata.name")),
                       .job_uid = Printable(TextAt(object, "metadata.labels.controller-uid")),
                       .node = Printable(TextAt(object, "spec.nodeName")),
                       .phase = Printable(TextAt(object, "status.phase"))};
  for (const Json& container : ListAt(object, "status.containerStatuses")) {
    if (At(container, "state.running").is_object()) pod.has_running = true;
    if (At(container, "state.terminated").is_object()) pod.has_ended = true;
  }
  // A sidecar is an init container that keeps running.
  for (const Json& container : ListAt(object, "status.initContainerStatuses")) {
    if (At(container, "state.running").is_object()) pod.has_running = true;
  }
  for (const Json& condition : ListAt(object, "status.conditions")) {
    if (TextAt(condition, "reason") == "DeletionByPodGC") pod.collected = true;
  }
  return pod;
}

// A service account's token is a JSON Web Token, whose second part holds its claims.
absl::Time ExpiryOfToken(const std::string& token) {
  const std::vector<std::string> parts = absl::StrSplit(token, '.');
  std::string text;
  if (parts.size() != 3 || !absl::WebSafeBase64Unescape(parts[1], &text))
    return absl::InfiniteFuture();
  const Json claims = ParseJson(text).value_or(Json());
  const Json& expiry = At(claims, "exp");
  return expiry.is_number() ? absl::UnixEpoch() + absl::Seconds(expiry.get<double>())
                            : absl::InfiniteFuture();
}

}  // namespace

absl::StatusOr<std::string> ReadListVersion(const std::string& list) {
  ASSIGN_OR_RETURN(const Json parsed, ParseJson(list));
  return VersionOf(parsed);
}

absl::StatusOr<PodHistory> ReadPodHistory(const std::string& events) {
  std::vector<std::string> lines = absl::StrSplit(events, '\n');
  lines.pop_back();
  PodHistory history;
  for (const std::string& line : lines) {
    ASSIGN_OR_RETURN(const Json event, ParseJson(line));
    const Json& object = At(event, "object");
    const std::string type = TextAt(event, "type");
    if (type == "ERROR") {
      history.expired = At(object, "code") == kHttpGone;
      if (history.expired) break;
      return absl::UnknownError("the watch failed: " + Quote(TextAt(object, "message")));
    }
    ASSIGN_OR_RETURN(history.version, VersionOf(object));
    if (type == "DELETED") history.deleted.push_back(PodOf(object));
  }
  return history;
}

absl::Time ReadCredentialExpiry(const std::string& kubeconfig) {
  // An error would quote the secrets, so none is passed on.
  const Json parsed = ParseJson(kubeconfig).value_or(Json());
  if (ListAt(parsed, "users").empty()) return absl::InfiniteFuture();
  const Json& user = At(ListAt(parsed, "users")[0], "user");
  std::string certificate;
  absl::Base64Unescape(TextAt(user, "client-certificate-data"), &certificate);
  const std::string token = ReadWord(TextAt(user, "tokenFile")).value_or(TextAt(user, "token"));
  return std::min(ExpiryOfToken(token), ExpiryOf(certificate).value_or(absl::InfiniteFuture()));
}

}  // namespace allstop::head
