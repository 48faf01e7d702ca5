#include "head/kubernetes/account.h"

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "common/os/files.h"
#include "common/os/input_file.h"
#include "common/power/json.h"
#include "common/tls/certificates.h"
#include "head/kubernetes/api_types.h"
#include "head/kubernetes/side_by_side.h"

namespace allstop::head {
namespace {

struct Right {
  std::string verb;
  std::string resource;
  // A right that is given in a namespace does not reach what is in none.
  bool namespaced = true;
  bool granted = false;
};

// The other workloads that deploy/kubernetes/rbac.yaml lets the head delete, and their parts.
constexpr const char* kWorkloadTypes[] = {
    "deployments.apps",         "replicasets.apps", "statefulsets.apps",  "jobsets.jobset.x-k8s.io",
    "pytorchjobs.kubeflow.org", "rayjobs.ray.io",   "rayclusters.ray.io",
};

absl::Status CheckRights(const Kubectl& cluster, std::vector<Right> rights) {
  std::vector<std::string> places;
  for (const std::string& name : cluster.terms().namespaces)
    places.push_back("--namespace=" + name);
  if (places.empty()) places.emplace_back("--all-namespaces");
  for (const std::string& place : places) {
    const auto ask = [&](Right& right) -> absl::Status {
      ASSIGN_OR_RETURN(const RunResult result,
                       cluster.Run({"auth", "can-i", right.verb, right.resource,
                                    right.namespaced ? place : "--all-namespaces"}));
      right.granted = result.exit_code == 0 && absl::StartsWith(result.output, "yes");
      if (right.granted || absl::StartsWith(result.output, "no")) return absl::OkStatus();
      return result.AsError("kubectl");
    };
    RETURN_IF_ERROR(SideBySide(rights, ask));
    std::vector<std::string> missing;
    for (const Right& right : rights) {
      if (!right.granted) missing.push_back(right.verb + " " + right.resource);
    }
    if (!missing.empty()) {
      return Refused("the head may not ", absl::StrJoin(missing, ", "), " (", place,
                     "); see deploy/kubernetes/rbac.yaml");
    }
  }
  return absl::OkStatus();
}

absl::Status CheckWorkloadRights(const Kubectl& cluster) {
  ASSIGN_OR_RETURN(const ApiTypes types, DiscoverTypes(cluster));
  std::vector<Right> rights = {{"get", "namespaces/kube-system", false}, {"delete", "pods"}};
  for (const char* type : kWorkloadTypes) {
    if (!types.Named(type).ok()) continue;
    for (const char* verb : {"list", "watch", "delete"}) rights.push_back({verb, type});
  }
  return CheckRights(cluster, std::move(rights));
}

// A service account's token is a JSON Web Token, whose second part holds its claims.
absl::Time ExpiryOfToken(const std::string& token) {
  const std::vector<std::string> parts = absl::StrSplit(token, '.');
  std::string text;
  if (parts.size() != 3 || !absl::WebSafeBase64Unescape(parts[1], &text))
    return absl::InfiniteFuture();
  const power::Json claims = power::ParseJson(text).value_or(power::Json());
  const power::Json& expiry = power::At(claims, "exp");
  return expiry.is_number() ? absl::UnixEpoch() + absl::Seconds(expiry.get<double>())
                            : absl::InfiniteFuture();
}

absl::Time ReadCredentialExpiry(const std::string& kubeconfig) {
  // An error would quote the secrets, so none is passed on.
  const power::Json parsed = power::ParseJson(kubeconfig).value_or(power::Json());
  if (power::ListAt(parsed, "users").empty()) return absl::InfiniteFuture();
  const power::Json& user = power::At(power::ListAt(parsed, "users")[0], "user");
  std::string certificate;
  absl::Base64Unescape(power::TextAt(user, "client-certificate-data"), &certificate);
  const std::string token =
      ReadWord(power::TextAt(user, "tokenFile")).value_or(power::TextAt(user, "token"));
  return std::min(ExpiryOfToken(token), ExpiryOf(certificate).value_or(absl::InfiniteFuture()));
}

}  // namespace

ClusterAccount InspectAccount(const Kubectl& cluster) {
  ClusterAccount account;
  account.for_jobs = CheckRights(cluster, {{"list", "jobs.batch"},
                                           {"get", "jobs.batch"},
                                           {"patch", "jobs.batch"},
                                           {"delete", "jobs.batch"},
                                           {"list", "pods"},
                                           {"deletecollection", "pods"},
                                           {"watch", "pods"},
                                           {"list", "nodes", false}});
  if (account.for_jobs.ok()) account.for_workloads = CheckWorkloadRights(cluster);
  account.expiry = ReadCredentialExpiry(
      cluster.Output({"config", "view", "--minify", "--flatten", "--output=json"}).value_or(""));
  return account;
}

}  // namespace allstop::head
