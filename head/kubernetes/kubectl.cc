#include "head/kubernetes/kubectl.h"

#include <utility>

#include "absl/strings/ascii.h"
#include "common/model/names.h"

namespace allstop::head {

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

absl::StatusOr<std::string> Kubectl::Output(const Argv& command, const std::string& input) const {
  ASSIGN_OR_RETURN(RunResult result, Run(command, input));
  if (result.exit_code != 0) return result.AsError("kubectl");
  return std::move(result.output);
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
