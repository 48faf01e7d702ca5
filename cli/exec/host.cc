#include "cli/exec/host.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>

#include "absl/strings/match.h"
#include "absl/time/clock.h"
#include "cli/client/own_jobs.h"
#include "cli/exec/standalone_keeper.h"
#include "cli/output/terminal.h"
#include "common/base/printable.h"
#include "common/model/outcome.h"
#include "common/os/cgroup.h"
#include "common/os/files.h"
#include "common/os/packet_socket.h"
#include "common/os/system.h"
#include "common/part/files.h"

namespace allstop::cli {
namespace {

// The agent's own limit is its lease.
constexpr absl::Duration kAgentPatience = absl::Minutes(10);
constexpr absl::Duration kFirstWord = absl::Seconds(30);
// An agent that restarts is back by then.
constexpr absl::Duration kSilencePatience = absl::Seconds(10);
constexpr size_t kMostShownBytes = 16 << 10;

class AgentHost : public Host {
 public:
  absl::StatusOr<std::string> Start(const ExecOptions& options) override {
    request_.Clear();
    request_.set_job_id(options.job_id);
    *request_.mutable_spec() = options.spec;
    size_t room = kMostShownBytes;
    for (const std::string& word : options.command) {
      const bool fits = word.size() < room;
      request_.add_argv(!fits ? "..." : IsUtf8(word) ? word : Printable(word));
      if (!fits) break;
      room -= word.size() + 1;
    }
    const absl::StatusOr<Fd> agent = ConnectForPackets(path_);
    if (!agent.ok()) {
      return Refused("no agent answers (", agent.status().message(),
                     "); set ALLSTOP_AGENT_SOCKET, or use --standalone");
    }
    SendPacket(*agent, request_);
    wire::ExecResponse response;
    for (absl::Duration patience = kFirstWord;; patience = kAgentPatience) {
      if (AwaitPacket(*agent, response, patience) != Received::kMessage) {
        return absl::UnavailableError("the agent did not answer, so nothing was started");
      }
      if (response.code() == static_cast<int>(absl::StatusCode::kAlreadyExists)) {
        return absl::AlreadyExistsError(response.error());
      }
      if (!response.error().empty())
        return WithReason(Refused(response.error()), response.reason());
      if (response.delay().empty()) return response.runtime_directory();
      Note(response.delay());
    }
  }

  // The agent replaces the keeper, which may be done before it is called.
  std::optional<wire::PartProgress> OnKeeperLost(const wire::PartProgress& /*last*/) override {
    const wire::PartProgress progress = Inquire(absl::Seconds(1));
    return progress.outcome() == v1::Part::VERIFIED ? std::optional(progress) : std::nullopt;
  }

  absl::Status AwaitSshNodes() override {
    request_.set_about_ssh_nodes(true);
    BootTime last_progress = BootNow();
    for (absl::Duration pause = absl::Milliseconds(5);; absl::SleepFor(pause)) {
      const v1::Part::Outcome outcome = Inquire(kFirstWord).outcome();
      if (outcome == v1::Part::VERIFIED) return absl::OkStatus();
      if (outcome == v1::Part::PENDING) last_progress = BootNow();
      if (outcome == v1::Part::STUCK || BootNow() - last_progress > kSilencePatience) {
        return Refused("what the job ran over ssh is NOT known to be gone; see `allstop status ",
                       request_.job_id(), "`");
      }
      pause = std::min(pause * 3 / 2, absl::Milliseconds(500));
    }
  }

 private:
  // Empty without an answer.
  wire::PartProgress Inquire(absl::Duration patience) {
    request_.set_inquiry(true);
    const absl::StatusOr<Fd> agent = ConnectForPackets(path_);
    wire::ExecResponse response;
    if (agent.ok() && SendPacket(*agent, request_)) AwaitPacket(*agent, response, patience);
    return response.progress();
  }

  const std::string path_ = AgentSocketPath();
  wire::ExecRequest request_;
};

class StandaloneHost : public Host {
 public:
  absl::StatusOr<std::string> Start(const ExecOptions& options) override {
    const std::string tag = kStandaloneTagPrefix + RandomHex(8);
    std::string cgroup;
    if (options.containment != "subreaper") {
      const absl::StatusOr<Cgroup> own = Cgroup::Own();
      if (own.ok() && own->IsWritable()) {
        cgroup = own->Child(tag).path();
      } else if (options.containment == "cgroup") {
        return Refused("this process's cgroup is not writable; try --containment subreaper");
      }
    }
    ASSIGN_OR_RETURN(const std::string directory, MakeDirectory(tag));
    setup_ = StandaloneSetup(options.job_id, options.spec, directory);
    setup_.set_cgroup(cgroup);
    (*setup_.mutable_job_environment())["ALLSTOP_NODE_RANK"] = "0";
    (*setup_.mutable_job_environment())["ALLSTOP_NUM_NODES"] = "1";
    if (options.kill_timeout) {
      v1::FallbackPolicy& policy = *setup_.mutable_order()->mutable_lease()->mutable_policy();
      *policy.mutable_kill_timeout() = ToProto(*options.kill_timeout);
    }
    const absl::Status started = StartStandaloneKeeper(setup_);
    if (started.ok()) return directory;
    rmdir(directory.c_str());
    return started;
  }

  std::optional<wire::PartProgress> OnKeeperLost(const wire::PartProgress& last) override {
    setup_.set_was_ending(HasBegunToEnd(last.receipt()));
    setup_.set_resource_count(last.receipt().resources_size());
    ReplaceStandaloneKeeper(setup_);
    return std::nullopt;
  }

 private:
  // Not in $XDG_RUNTIME_DIR, which goes at logout. Jobs and schedulers clear out $TMPDIR.
  static absl::StatusOr<std::string> MakeDirectory(const std::string& name) {
    absl::Status status;
    for (const std::string& parent :
         {std::string("/tmp"), std::string("/dev/shm"), GetEnv("TMPDIR")}) {
      if (!absl::StartsWith(parent, "/") || absl::StrContains(parent, ':') || !IsUtf8(parent))
        continue;
      const std::string path = AbsolutePath(name, parent);
      if (mkdir(path.c_str(), 0700) == 0) return path;
      status.Update(ErrnoError("mkdir " + path));
    }
    return status;
  }

  // For a keeper that replaces a dead one.
  wire::KeeperSetup setup_;
};

}  // namespace

std::unique_ptr<Host> MakeAgentHost() { return std::make_unique<AgentHost>(); }

std::unique_ptr<Host> MakeStandaloneHost() { return std::make_unique<StandaloneHost>(); }

}  // namespace allstop::cli
