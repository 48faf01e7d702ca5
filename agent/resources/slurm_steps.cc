// The controller lists a step until each of its nodes has reported the tasks gone, whatever has
// become of srun. It drops a step without that report if it gives up on a node, so a step that is
// no longer listed is gone only if its nodes are in order.
#include <algorithm>
#include <cstdlib>

#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "agent/resources/cli.h"
#include "agent/resources/drive.h"
#include "agent/resources/open_files.h"
#include "allstop/internal/v1/engine_memory.pb.h"

namespace allstop::resources {
namespace {

// A step, a job or a node.
struct Row {
  std::string id;
  std::string state;
  std::string nodes;
  // Last, since it may contain anything. For a node, why it is out of service.
  std::string name;
};

template <typename List>
bool Has(const List& list, const std::string& word) {
  return std::find(list.begin(), list.end(), word) != list.end();
}

bool IsOver(const Row& job) {
  static const Argv kFinal = {"BOOT_FAIL", "CANCELLED",     "COMPLETED", "DEADLINE", "FAILED",
                              "NODE_FAIL", "OUT_OF_MEMORY", "PREEMPTED", "TIMEOUT"};
  return Has(kFinal, job.state);
}

class StepDriver {
 public:
  StepDriver(const wire::HelperRequest& request, wire::HelperResponse& response)
      : request_(request),
        which_(request.holding().resource().slurm_steps()),
        allocation_(which_.has_id() ? which_.id().substr(0, which_.id().find('.'))
                                    : GetEnv("SLURM_JOB_ID")),
        killing_(request.rung() == wire::HelperRequest::KILL),
        response_(response) {}

  absl::Status Drive() {
    if (request_.rung() == wire::HelperRequest::ATTACH) return Steps().status();
    if (!killing_ && request_.rung() != wire::HelperRequest::SIGNAL) return absl::OkStatus();
    if (!memory_.ParseFromString(response_.memory())) memory_.Clear();
    absl::Status status = Advance();
    response_.set_memory(memory_.SerializeAsString());
    return status;
  }

 private:
  absl::Status Advance() {
    ASSIGN_OR_RETURN(const std::vector<Row> steps, Steps());
    for (const Row& step : steps) {
      if (!Has(memory_.nodes(), step.nodes)) memory_.add_nodes(step.nodes);
      NameAlive(step.id, absl::StrCat("step ", step.id, " is on ", step.nodes));
    }
    Signal(steps);
    if (allocation_.empty()) RETURN_IF_ERROR(EndOwnJobs(/*busy=*/!steps.empty()));
    if (!alive_.empty()) {
      if (!trouble_.empty()) alive_.push_back(trouble_);
      return Found(response_, v1::Check::ALIVE, absl::StrJoin(alive_, "; "));
    }
    if (request_.settled()) RETURN_IF_ERROR(CheckNodes());
    return Found(response_, v1::Check::GONE,
                 "the controller lists no such step, and has given up on none of its nodes");
  }

  absl::StatusOr<std::string> Ask(const std::string& command, const Argv& arguments) const {
    const auto& srun = request_.holding().program();
    return SlurmCli({srun.begin(), srun.end()}, command, deadline_).Ask(arguments);
  }

  absl::StatusOr<std::vector<Row>> Table(const std::string& command, Argv arguments) const {
    arguments.insert(arguments.end(), {"--all", "--noheader"});
    const absl::StatusOr<std::string> output = Ask(command, arguments);
    std::vector<Row> rows;
    // The controller's own answer for a job that it has purged.
    if (absl::StrContains(output.status().message(), "Invalid job id specified")) return rows;
    RETURN_IF_ERROR(output.status());
    for (const absl::string_view line : absl::StrSplit(*output, '\n')) {
      const std::vector<std::string> fields = absl::StrSplit(line, absl::MaxSplits('|', 3));
      if (fields.size() == 4) {
        rows.push_back({fields[0], fields[1], fields[2], fields[3]});
      } else if (line.empty() || absl::StartsWith(line, "CLUSTER: ")) {
        continue;  // --clusters prints that heading despite --noheader.
      } else if (rows.empty()) {
        return Refused(command, " printed ", Quote(line), " instead of its table");
      } else {
        absl::StrAppend(&rows.back().name, "\n", line);
      }
    }
    return rows;
  }

  absl::StatusOr<std::vector<Row>> Tagged(Argv arguments) const {
    // Root's srun may run a step as someone else.
    if (getuid() != 0) arguments.push_back(absl::StrCat("--user=", getuid()));
    ASSIGN_OR_RETURN(std::vector<Row> rows, Table("squeue", std::move(arguments)));
    std::erase_if(rows, [&](const Row& row) {
      return !absl::StrContains(row.name + "@", "@" + which_.tag() + "@");
    });
    return rows;
  }

  absl::StatusOr<std::vector<Row>> Steps() const {
    const std::string format = "--format=%i||%N|%j";
    if (which_.has_id()) return Table("squeue", {"--steps=" + which_.id(), format});
    return Tagged({"--steps", format});
  }

  // Only the next look decides, so a failure is just kept for the detail. Through the controller, a
  // node that hangs holds up neither the call nor the other nodes.
  absl::Status Cancel(const std::string& option, Argv ids) {
    if (ids.empty()) return absl::OkStatus();
    ids.insert(ids.begin(), {"--ctld", option});
    absl::Status status = Ask("scancel", ids).status();
    if (!status.ok()) trouble_ = MessageOf(status);
    return status;
  }

  void Signal(const std::vector<Row>& steps) {
    Argv ids;
    for (const Row& step : steps) {
      // The components of a heterogeneous step, JOB.STEP+N, are signalled as one.
      const std::string id = step.id.substr(0, step.id.find('+', step.id.find('.')));
      if (!Has(ids, id) && (killing_ || !Has(memory_.signalled(), id))) ids.push_back(id);
    }
    if (killing_) return Cancel("--signal=KILL", ids).IgnoreError();
    // Even a call that fails may have reached some, and none may get it twice.
    for (const std::string& id : ids) memory_.add_signalled(id);
    Cancel("--signal=" + request_.policy().signal(), ids).IgnoreError();
    Cancel("--signal=CONT", ids).IgnoreError();
  }

  // The allocations that srun has made for itself. It gives them back, unless it is killed.
  absl::Status EndOwnJobs(bool busy) {
    ASSIGN_OR_RETURN(const std::vector<Row> jobs, Tagged({"--states=all", "--format=%A|%T|%N|%j"}));
    Argv pending;
    Argv running;
    for (const Row& job : jobs) {
      if (job.state == "NODE_FAIL" && !Has(memory_.nodes(), job.nodes))
        memory_.add_nodes(job.nodes);
      if (IsOver(job)) continue;
      NameAlive(job.id, absl::StrCat("job ", job.id, " is ", job.state));
      if (job.state != "COMPLETING") (job.state == "PENDING" ? pending : running).push_back(job.id);
    }
    Cancel("--state=PENDING", pending).IgnoreError();
    // Sooner, Slurm would signal the tasks again, and time their kill itself.
    if (killing_ || (request_.settled() && !busy)) Cancel("--quiet", running).IgnoreError();
    return absl::OkStatus();
  }

  absl::Status CheckNodes() const {
    Argv nodes(memory_.nodes().begin(), memory_.nodes().end());
    if (!allocation_.empty()) {
      // A node's failure ends the allocation, and the step may be dropped before it was seen here.
      ASSIGN_OR_RETURN(
          const std::vector<Row> jobs,
          Table("squeue", {"--jobs=" + allocation_, "--states=all", "--format=%A|%T|%N|"}));
      for (const Row& job : jobs) {
        if (job.state != "NODE_FAIL" && job.state != "COMPLETING") continue;
        nodes.push_back(job.nodes);
        if (which_.has_tag()) nodes.push_back(GetEnv("SLURM_JOB_NODELIST"));
      }
    }
    std::erase(nodes, "");
    if (nodes.empty()) return absl::OkStatus();
    ASSIGN_OR_RETURN(
        const std::vector<Row> rows,
        Table("sinfo", {"--Node", "--nodes=" + absl::StrJoin(nodes, ","), "--format=%N|%T||%E"}));
    for (const Row& node : rows) {
      // A star marks a node that does not respond. The reason is slurmstepd's for a task that
      // outlives SIGKILL.
      if (absl::StartsWith(node.state, "down") || absl::StartsWith(node.state, "drained*") ||
          absl::StrContains(node.name, "Kill task failed")) {
        return Refused("Slurm has given up on ", node.id, ", where the step may still run: it is ",
                       node.state, " (", node.name, ")");
      }
    }
    return absl::OkStatus();
  }

  void NameAlive(const std::string& id, const std::string& what) {
    if (response_.survivors_size() == kMostSurvivors) return;
    alive_.push_back(what);
    v1::Process& survivor = *response_.add_survivors();
    survivor.set_name(Printable(what));
    survivor.set_resource("slurm-step:" + Printable(id));
  }

  const wire::HelperRequest& request_;
  const v1::SlurmSteps& which_;
  // Empty if srun makes its own.
  const std::string allocation_;
  const bool killing_;
  const BootTime deadline_ = Cli::Deadline();
  wire::HelperResponse& response_;
  wire::StepsMemory memory_;
  std::vector<std::string> alive_;
  std::string trouble_;
};

}  // namespace

absl::Status DriveSlurmSteps(const wire::HelperRequest& request, wire::HelperResponse& response) {
  // These are the user's default filters, and could hide a step.
  for (const auto& [name, value] : OwnEnvironment()) {
    for (const char* prefix : {"SCANCEL_", "SINFO_", "SQUEUE_"}) {
      if (absl::StartsWith(name, prefix)) unsetenv(name.c_str());
    }
  }
  return StepDriver(request, response).Drive();
}

}  // namespace allstop::resources
