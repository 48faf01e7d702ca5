#include "head/kubernetes/api_types.h"

#include <algorithm>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_split.h"

namespace allstop::head {
namespace {

// `name` is NAME, NAME.GROUP or NAME.VERSION.GROUP, in lower case.
bool AnswersTo(const ApiType& type, const std::string& name) {
  const std::pair<std::string, std::string> halves = absl::StrSplit(name, absl::MaxSplits('.', 1));
  const auto& [word, rest] = halves;
  const bool named = word == type.plural || std::ranges::count(type.short_names, word) > 0 ||
                     word + "." + type.group == absl::AsciiStrToLower(type.kind);
  return named && (rest.empty() || rest == type.group || rest == type.version + "." + type.group);
}

// A node can name a workload to the head, and must not have a Secret or a volume deleted that way.
// Kubernetes' own groups have no dot or end in .k8s.io, as does that of Spark's operator. Nothing
// says which custom types own pods, so only the head's rights limit those.
bool IsWorkload(const ApiType& type) {
  if (type.group.empty()) return type.plural == "pods" || type.plural == "replicationcontrollers";
  if (type.group == "apps") return type.plural != "controllerrevisions";
  if (type.group == "batch" || type.group == "sparkoperator.k8s.io") return true;
  return absl::StrContains(type.group, ".") && !absl::EndsWith(type.group, ".k8s.io");
}

}  // namespace

std::string ApiType::PathIn(const std::string& space) const {
  return absl::StrCat(group.empty() ? "/api" : "/apis/", group, "/", version, "/namespaces/", space,
                      "/", plural);
}

absl::StatusOr<ApiType> ApiTypes::Named(const std::string& name) const {
  std::vector<ApiType> found;
  for (const ApiType& type : all) {
    if (!AnswersTo(type, absl::AsciiStrToLower(name))) continue;
    // As in kubectl, a built-in type has the first claim to a name.
    if (type.group.empty() || type.group == "apps" || type.group == "batch") {
      found = {type};
      break;
    }
    found.push_back(type);
  }
  if (found.empty()) {
    RETURN_IF_ERROR(incomplete);
    return Refused("the cluster has no type ", name);
  }
  if (found.size() > 1) {
    return Refused("the type ", name, " could be ", found[0].plural, ".", found[0].group, " or ",
                   found[1].plural, ".", found[1].group);
  }
  if (!found[0].namespaced) return Refused("objects of the type ", name, " are in no namespace");
  if (!IsWorkload(found[0])) return Refused("objects of the type ", name, " are not workloads");
  return found[0];
}

absl::StatusOr<const ApiType*> ApiTypes::OfKind(const std::string& kind) const {
  const auto found = std::ranges::find(all, kind, &ApiType::kind);
  if (found != all.end()) return &*found;
  RETURN_IF_ERROR(incomplete);
  return nullptr;
}

absl::StatusOr<ApiTypes> DiscoverTypes(const Kubectl& cluster) {
  ASSIGN_OR_RETURN(const RunResult result, cluster.Run({"api-resources", "--no-headers"}));
  ApiTypes types;
  for (const absl::string_view line : absl::StrSplit(result.output, '\n', absl::SkipEmpty())) {
    // NAME [SHORTNAMES] APIVERSION NAMESPACED KIND
    std::vector<std::string> cells = absl::StrSplit(line, ' ', absl::SkipEmpty());
    if (cells.size() == 4) cells.emplace(cells.begin() + 1);
    if (cells.size() != 5 || (cells[3] != "true" && cells[3] != "false")) {
      return absl::UnknownError("kubectl printed no table of types");
    }
    const size_t slash = cells[2].find('/');
    const std::string group = slash == std::string::npos ? "" : cells[2].substr(0, slash);
    types.all.push_back({.plural = cells[0],
                         .group = group,
                         .version = cells[2].substr(slash + 1),
                         .kind = cells[4] + "." + group,
                         .short_names = absl::StrSplit(cells[1], ',', absl::SkipEmpty()),
                         .namespaced = cells[3] == "true"});
  }
  if (result.exit_code != 0) types.incomplete = result.AsError("kubectl");
  return types;
}

}  // namespace allstop::head
