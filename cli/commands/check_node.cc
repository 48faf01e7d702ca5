#include "cli/commands/check_node.h"

#include <unistd.h>

#include <set>

#include "absl/strings/str_join.h"
#include "allstop/internal/v1/node_check.pb.h"
#include "cli/output/holder_cells.h"
#include "cli/output/terminal.h"
#include "common/base/printable.h"
#include "common/model/holders.h"
#include "common/model/policy.h"
#include "common/os/subprocess.h"
#include "common/os/system.h"

namespace allstop::cli {
namespace {

using CheckReport = wire::NodeCheckReport;

absl::StatusOr<wire::NodeCheck> MakeNodeCheck(const CheckNodeOptions& options) {
  if (options.timeout <= absl::ZeroDuration()) return Invalid("--timeout must be more than 0");
  wire::NodeCheck check;
  *check.mutable_timeout() = ToProto(options.timeout);
  check.mutable_allowed_strays()->Assign(options.allowed.begin(), options.allowed.end());
  if (!options.kill) return check;
  if (geteuid() != 0)
    return Refused("only root can tell whose every process is, so --kill needs root");
  ASSIGN_OR_RETURN(const v1::StopPolicy overrides, CheckStopPolicy(options.stop_policy));
  *check.mutable_kill() = Override(DefaultStopPolicy(), overrides);
  *check.mutable_kill_timeout() = ToProto(options.kill_timeout);
  return check;
}

// A driver's library can crash the process that loads it, so the helper does that.
absl::StatusOr<CheckReport> AskHelper(const wire::NodeCheck& check) {
  ASSIGN_OR_RETURN(const RunResult result,
                   RunProgram({.argv = {SiblingProgram("allstop-helper"), "check"},
                               .input = check.SerializeAsString(),
                               .timeout = LongestNodeCheck(check)}));
  if (result.exit_code != 0) return result.AsError("allstop-helper");
  CheckReport report;
  if (!report.ParseFromString(result.output) ||
      report.result() == CheckReport::RESULT_UNSPECIFIED) {
    return Refused("allstop-helper's answer cannot be read");
  }
  return report;
}

std::string CheckTable(const CheckReport& report) {
  std::vector<Row> rows = {HolderHeadings()};
  rows[0].emplace_back("STATE");
  const auto add = [&](const Repeated<v1::Holder>& holders, const std::string& state) {
    for (const v1::Holder& holder : holders) {
      const std::string& remark = holder.remark();
      rows.emplace_back(HolderCells(holder))
          .push_back(remark.empty() || state.empty() ? state + remark
                                                     : state + " (" + remark + ")");
    }
  };
  add(report.others(), "");
  add(report.ended(), "ended");
  add(report.strays(), "stray");
  return rows.size() == 1 ? "" : Table(rows);
}

// A process can be on several GPUs.
size_t CountPids(const Repeated<v1::Holder>& holders) {
  std::set<int> pids;
  for (const v1::Holder& holder : holders) pids.insert(holder.pid());
  return pids.size();
}

// One line, which the health check gives to Slurm as its reason.
std::string CheckSummary(const CheckReport& report) {
  if (report.result() == CheckReport::UNKNOWN) {
    return "cannot tell whether the GPUs are free: " + absl::StrJoin(report.errors(), "; ");
  }
  if (report.result() == CheckReport::FREE) {
    const size_t ended = CountPids(report.ended());
    return absl::StrCat("no stray holds a GPU",
                        ended == 0 ? "" : "; ended " + Count(ended, "stray"));
  }
  const v1::Holder& first = report.strays(0);
  const size_t more = CountPids(report.strays()) - 1;
  return absl::StrCat(first.device(), " is held by pid ", first.pid(), " (",
                      first.process_name().empty() ? first.remark() : first.process_name(),
                      "), which belongs to no job",
                      more == 0 ? "" : ", as well as " + Count(more, "other"));
}

}  // namespace

Result CheckNode(const CheckNodeOptions& options, bool json) {
  ASSIGN_OR_RETURN(const wire::NodeCheck check, MakeNodeCheck(options));
  const absl::StatusOr<CheckReport> answer = AskHelper(check);
  CheckReport report = answer.value_or(CheckReport());
  if (!answer.ok()) {
    report.set_result(CheckReport::UNKNOWN);
    report.add_errors(Printable(answer.status().message()));
  }
  if (report.result() == CheckReport::HELD && !json) {
    for (const std::string& error : report.errors()) Note(error);
  }
  json ? PrintJson(report) : Print(CheckTable(report) + CheckSummary(report) + "\n");
  if (report.result() == CheckReport::FREE) return kOk;
  return report.result() == CheckReport::HELD ? kSurvivors : kUnconfirmed;
}

}  // namespace allstop::cli
