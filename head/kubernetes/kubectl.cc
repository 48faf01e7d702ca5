#include "head/kubernetes/kubectl.h"

#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/substitute.h"
#include "common/base/find.h"
#include "common/base/printable.h"
#include "common/model/names.h"
#include "head/kubernetes/kubernetes_json.h"

namespace allstop::head {
namespace {

constexpr char kFinalizer[] = "allstop.internal/grace";
// Ends every list, so that output that is missing or cut short never passes for "no pods".
constexpr char kEndOfList[] = "end of List";

// As in deploy/kubernetes/rbac.yaml.
constexpr std::pair<const char*, const char*> kRights[] = {
    {"list", "jobs.batch"},   {"get", "jobs.batch"}, {"patch", "jobs.batch"},
    {"delete", "jobs.batch"}, {"list", "pods"},      {"deletecollection", "pods"},
    {"watch", "pods"},        {"list", "nodes"},
};

std::optional<int64_t> NumberIn(const std::string& text) {
  int64_t number = 0;
  return absl::SimpleAtoi(text, &number) ? std::optional(number) : std::nullopt;
}

// Anyone who can make a pod chooses its labels, and these go into URLs.
bool IsUid(const std::string& text) {
  return !text.empty() && std::all_of(text.begin(), text.end(),
                                      [](char c) { return absl::ascii_isalnum(c) || c == '-'; });
}

// Pods keep these labels when they are orphaned.
std::string SelectorOf(const v1::KubernetesJob& target) {
  return absl::StrCat("controller-uid", target.uid().empty() ? "" : "=", target.uid(),
                      ",job-name=", target.name());
}

std::string PodsUrl(const v1::KubernetesJob& target, const std::string& query) {
  return absl::StrCat("--raw=/api/v1/namespaces/", target.namespace_(), "/pods?", query);
}

std::string DeleteOptions(const std::string& fields) {
  return absl::StrCat(R"({"kind":"DeleteOptions","apiVersion":"v1",)", fields, "}");
}

}  // namespace

Kubectl::Kubectl(const Config& table)
    : program_(table.Has("program") ? table.Program("program") : Argv{"kubectl"}),
      timeout_(table.Duration("timeout", absl::Seconds(30))) {
  if (table.Has("kubeconfig")) program_.push_back("--kubeconfig=" + table.Path("kubeconfig"));
  if (table.Has("context")) program_.push_back("--context=" + table.String("context"));
  terms_.namespaces = table.Strings("namespaces");
  terms_.kill_timeout = table.Duration("kill_timeout", terms_.kill_timeout);
  terms_.interval = table.Duration("interval", terms_.interval);
}

absl::StatusOr<RunResult> Kubectl::Run(const Argv& command, const std::string& input) const {
  Argv argv = program_;
  argv.insert(argv.end(), command.begin(), command.end());
  absl::StatusOr<RunResult> result =
      RunProgram({.argv = argv, .input = input, .timeout = timeout_});
  if (!result.ok()) return result;
  // The last line is for people. Those before it are logs of retries, with times and pids.
  const absl::string_view errors = absl::StripAsciiWhitespace(result->errors);
  result->errors = std::string(errors.substr(errors.rfind('\n') + 1));
  return result;
}

absl::Status Kubectl::Do(const Argv& command, const std::string& input) const {
  ASSIGN_OR_RETURN(const RunResult result, Run(command, input));
  return result.exit_code == 0 ? absl::OkStatus() : result.AsError("kubectl");
}

absl::StatusOr<Kubectl::Rows> Kubectl::List(Argv command,
                                            const std::vector<std::string>& columns) const {
  command.push_back(absl::StrCat("--output=jsonpath={range .items[*]}{",
                                 absl::StrJoin(columns, R"(}{"\t"}{)"), R"(}{"\n"}{end})",
                                 "end of {.kind}"));
  ASSIGN_OR_RETURN(const RunResult result, Run(command));
  if (result.exit_code != 0) return result.AsError("kubectl");
  std::vector<absl::string_view> lines = absl::StrSplit(result.output, '\n');
  bool whole = lines.back() == kEndOfList;
  lines.pop_back();
  Rows rows;
  for (const absl::string_view line : lines) {
    std::vector<std::string>& row = rows.emplace_back();
    for (const absl::string_view cell : absl::StrSplit(line, '\t')) row.push_back(Printable(cell));
    whole = whole && row.size() == columns.size();
  }
  if (whole) return rows;
  return absl::UnknownError("kubectl printed no list, but " + Quote(result.output));
}

// kubectl leaves the version out of the lists that it formats itself.
absl::StatusOr<std::string> Kubectl::CurrentVersion(const v1::KubernetesJob& target) const {
  ASSIGN_OR_RETURN(const RunResult result, Run({"get", PodsUrl(target, "limit=1")}));
  if (result.exit_code != 0) return result.AsError("kubectl");
  return ReadListVersion(result.output);
}

// A watch from an earlier version replays what has happened since, with each pod's last state. That
// includes the pods that no look has listed.
absl::StatusOr<std::vector<JobSnapshot::Vanished>> Kubectl::Trace(const v1::KubernetesJob& target,
                                                                  const wire::PodsSeen& known,
                                                                  JobSnapshot& seen) const {
  std::map<std::string, std::string> missing;
  for (const auto& [name, node] : known.nodes()) missing[name] = node;
  for (const JobSnapshot::Pod& pod : seen.pods) missing.erase(pod.name);
  std::vector<JobSnapshot::Vanished> vanished;
  // The events of many pods do not fit into the output of one run.
  for (std::string version = known.version(); !version.empty();) {
    ASSIGN_OR_RETURN(
        const RunResult result,
        Run({"get",
             PodsUrl(target, absl::StrCat("watch=1&timeoutSeconds=1&resourceVersion=", version,
                                          "&labelSelector=", SelectorOf(target)))}));
    if (result.exit_code != 0) return result.AsError("kubectl");
    ASSIGN_OR_RETURN(const PodHistory history, ReadPodHistory(result.output));
    for (const JobSnapshot::Pod& pod : history.deleted) {
      missing.erase(pod.name);
      vanished.push_back({.pod = pod, .in_history = true});
    }
    seen.history_lost = history.expired;
    if (history.expired || (missing.empty() && result.output.size() < RunResult::kLongest)) break;
    if (history.version.empty() || history.version == version) {
      return absl::UnknownError("the API server's history of the pods is incomplete");
    }
    version = history.version;
  }
  for (const auto& [name, node] : missing)
    vanished.push_back({.pod = {.name = name, .node = node}});
  RETURN_IF_ERROR(AskNodes(vanished));
  return vanished;
}

absl::Status Kubectl::AskNodes(std::vector<JobSnapshot::Vanished>& vanished) const {
  using Node = JobSnapshot::Vanished::Node;
  const auto is_settled = [](const JobSnapshot::Vanished& one) {
    return one.pod.node.empty() || one.pod.kubelet_saw_end();
  };
  if (std::ranges::all_of(vanished, is_settled)) return absl::OkStatus();
  ASSIGN_OR_RETURN(const Rows rows,
                   List({"get", "nodes"},
                        {".metadata.name", R"(.status.conditions[?(@.type=="Ready")].status)"}));
  std::map<std::string, Node> nodes;
  for (const auto& row : rows) nodes[row[0]] = row[1] == "True" ? Node::kReady : Node::kNotReady;
  for (JobSnapshot::Vanished& one : vanished) {
    const Node* node = Find(nodes, one.pod.node);
    one.node = node == nullptr ? Node::kRemoved : *node;
  }
  return absl::OkStatus();
}

absl::StatusOr<JobSnapshot> Kubectl::Look(const v1::KubernetesJob& target,
                                          const wire::PodsSeen& known, bool urgent) const {
  const std::string where = "--namespace=" + target.namespace_();
  // The Job comes first: once it is gone, no pod can turn up after the list of pods. A list says
  // "none" by succeeding, where a "not found" could come from anything on the way.
  ASSIGN_OR_RETURN(
      const Rows jobs,
      List({"get", "jobs.v1.batch", where, "--field-selector=metadata.name=" + target.name()},
           {".metadata.uid", ".spec.template.metadata.labels.controller-uid",
            ".spec.template.metadata.labels.job-name", ".metadata.deletionTimestamp",
            ".metadata.finalizers", R"(.status.conditions[?(@.type=="Complete")].status)",
            R"(.status.conditions[?(@.type=="Failed")].status)", ".status.failed"}));
  JobSnapshot seen;
  for (const std::vector<std::string>& row : jobs) {
    if (!IsUid(row[0])) return absl::UnknownError(Quote(row[0]) + " is not a uid");
    if (!target.uid().empty() && row[0] != target.uid()) continue;
    seen.job = {.uid = row[0],
                .labelled = row[1] == row[0] && row[2] == target.name(),
                .deleted = !row[3].empty(),
                .has_finalizer = absl::StrContains(row[4], kFinalizer),
                .complete = row[5] == "True",
                .failed = row[6] == "True",
                .failed_pods = NumberIn(row[7]).value_or(0)};
  }

  ASSIGN_OR_RETURN(seen.version, CurrentVersion(target));
  ASSIGN_OR_RETURN(
      const Rows pods,
      List({"get", "pods", where, "--selector=" + SelectorOf(target)},
           {".metadata.name", ".metadata.labels.controller-uid", ".spec.nodeName", ".status.phase",
            ".spec.terminationGracePeriodSeconds", ".metadata.deletionGracePeriodSeconds",
            ".status.containerStatuses[*].state.running",
            ".status.containerStatuses[*].state.terminated.exitCode",
            R"(.status.conditions[?(@.reason=="DeletionByPodGC")].type)",
            ".status.initContainerStatuses[*].state.running"}));
  for (const std::vector<std::string>& row : pods) {
    if (!IsUid(row[1])) continue;
    seen.pods.push_back({row[0], row[1], row[2], row[3], NumberIn(row[4]).value_or(0),
                         NumberIn(row[5]), !row[6].empty() || !row[9].empty(), !row[7].empty(),
                         !row[8].empty()});
  }
  if (urgent && !seen.idle() && !known.version().empty()) {
    seen.vanished = absl::UnavailableError("their history has yet to be read");
  } else {
    seen.vanished = Trace(target, known, seen);
  }
  return seen;
}

// The uid cannot be changed, so the patch fails on any other Job.
absl::Status Kubectl::SetFinalizer(const v1::KubernetesJob& target, const std::string& uid,
                                   bool on) const {
  return Do({"patch", "jobs.v1.batch", target.name(), "--namespace=" + target.namespace_(),
             absl::Substitute(R"(--patch={"metadata":{"uid":"$0","$1finalizers":["$2"]}})", uid,
                              on ? "" : "$deleteFromPrimitiveList/", kFinalizer)});
}

absl::Status Kubectl::Delete(const v1::KubernetesJob& target, const JobSnapshot& seen,
                             int64_t grace_seconds) const {
  ALLSTOP_CHECK(grace_seconds > 0);
  std::set<std::string> uids;
  bool needs_longer = false;
  for (const JobSnapshot::Pod& pod : seen.pods) {
    if (!pod.deletion_grace || *pod.deletion_grace > grace_seconds) uids.insert(pod.job_uid);
    if (!pod.deletion_grace && !pod.finished() && pod.own_grace < grace_seconds)
      needs_longer = true;
  }

  bool has_finalizer = seen.job && seen.job->has_finalizer;
  if (seen.job && !seen.job->deleted) {
    // The garbage collector gives pods their own grace, which nothing can lengthen afterwards. A
    // finalizer keeps it waiting, while the controller already takes the Job for deleted. Without
    // the right to set one, the kill still goes ahead.
    has_finalizer =
        has_finalizer || (needs_longer && SetFinalizer(target, seen.job->uid, /*on=*/true).ok());
    const absl::Status deleted =
        Do({"delete", "--filename=-",
            absl::StrCat("--raw=/apis/batch/v1/namespaces/", target.namespace_(), "/jobs/",
                         target.name())},
           DeleteOptions(absl::Substitute(
               R"("propagationPolicy":"Background","preconditions":{"uid":"$0"})", seen.job->uid)));
    RETURN_IF_ERROR(deleted);  // Its controller would only replace the pods.
    uids.insert(seen.job->uid);
  }

  absl::Status status;
  for (const std::string& uid : uids) {
    status.Update(Do({"delete", "--filename=-",
                      PodsUrl(target, absl::StrCat("labelSelector=controller-uid%3D", uid,
                                                   ",job-name%3D", target.name()))},
                     DeleteOptions(absl::StrCat(R"("gracePeriodSeconds":)", grace_seconds))));
  }
  if (has_finalizer) status.Update(SetFinalizer(target, seen.job->uid, /*on=*/false));
  return status;
}

absl::Status Kubectl::CheckRights() const {
  std::vector<std::string> places;
  for (const std::string& name : terms_.namespaces) places.push_back("--namespace=" + name);
  if (places.empty()) places.emplace_back("--all-namespaces");
  std::vector<std::string> missing;
  for (const std::string& place : places) {
    for (const auto& [verb, resource] : kRights) {
      // Nodes are in no namespace, and a right that is given in one does not reach them.
      const std::string scope = absl::string_view(resource) == "nodes" ? "--all-namespaces" : place;
      ASSIGN_OR_RETURN(const RunResult result, Run({"auth", "can-i", verb, resource, scope}));
      if (result.exit_code == 0 && absl::StartsWith(result.output, "yes")) continue;
      if (!absl::StartsWith(result.output, "no")) return result.AsError("kubectl");
      missing.push_back(absl::StrCat(verb, " ", resource));
    }
    if (!missing.empty()) {
      return Refused("the head may not ", absl::StrJoin(missing, ", "), " (", place,
                     "); see deploy/kubernetes/rbac.yaml");
    }
  }
  return absl::OkStatus();
}

absl::Time Kubectl::CredentialExpiry() const {
  const absl::StatusOr<RunResult> result =
      Run({"config", "view", "--minify", "--flatten", "--output=json"});
  return result.ok() ? ReadCredentialExpiry(result->output) : absl::InfiniteFuture();
}

Clusters ReadClusters(const Config& file) {
  Clusters clusters;
  const Config tables = file.Table("kubernetes");
  for (const std::string& name : tables.Keys()) {
    if (!CheckNodeName(name).ok()) {
      tables.Check(name, Invalid("a cluster's name follows the rules of node names"));
    }
    clusters[name] = std::make_shared<Kubectl>(tables.Table(name));
  }
  return clusters;
}

}  // namespace allstop::head
