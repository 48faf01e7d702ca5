#include "cli/exec/host.h"

#include <sys/stat.h>
#include <sys/wait.h>

#include <filesystem>

#include "absl/strings/match.h"
#include "allstop/internal/v1/keeper.pb.h"
#include "cli/output/terminal.h"
#include "common/base/printable.h"
#include "common/model/policy.h"
#include "common/os/cgroup.h"
#include "common/os/files.h"
#include "common/os/packet_socket.h"
#include "common/os/process.h"
#include "common/os/system.h"
#include "common/part/files.h"
#include "common/part/socket_peer.h"
#include "common/part/start_keeper.h"

namespace allstop::cli {
namespace {

// The agent's own limit is its lease.
constexpr absl::Duration kAgentPatience = absl::Minutes(10);
constexpr absl::Duration kFirstWord = absl::Seconds(30);
constexpr size_t kMostShownBytes = 16 << 10;

class AgentHost : public Host {
 public:
  absl::StatusOr<std::string> Start(const ExecOptions& options) override {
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
      if (!response.error().empty()) return Refused(response.error());
      if (response.delay().empty()) return response.runtime_directory();
      Note(response.delay());
    }
  }

  // The agent replaces the keeper, which may be done before it is called.
  std::optional<wire::PartProgress> OnKeeperLost(const wire::PartProgress& /*last*/) override {
    request_.set_inquiry(true);
    const absl::StatusOr<Fd> agent = ConnectForPackets(path_);
    wire::ExecResponse response;
    if (!agent.ok() || !SendPacket(*agent, request_) ||
        AwaitPacket(*agent, response, absl::Seconds(1)) != Received::kMessage) {
      return std::nullopt;
    }
    const bool gone = response.progress().outcome() == v1::Part::VERIFIED;
    return gone ? std::optional(response.progress()) : std::nullopt;
  }

 private:
  static std::string SocketPath() {
    const std::string given = GetEnv("ALLSTOP_AGENT_SOCKET");
    return given.empty() ? kUsualAgentSocket : given;
  }

  const std::string path_ = SocketPath();
  wire::ExecRequest request_;
};

class StandaloneHost : public Host {
 public:
  absl::StatusOr<std::string> Start(const ExecOptions& options) override {
    std::error_code ignored;
    if (std::filesystem::read_symlink("/proc/self", ignored) != absl::StrCat(getpid())) {
      return Refused("/proc does not show this PID namespace; mount one that does, ",
                     "as `unshare --mount-proc` would");
    }
    const std::string tag = kStandaloneTagPrefix + RandomHex(8);
    if (options.containment != "subreaper") {
      const absl::StatusOr<Cgroup> own = Cgroup::Own();
      if (own.ok() && own->IsWritable()) {
        setup_.set_cgroup(own->Child(tag).path());
      } else if (options.containment == "cgroup") {
        return Refused("this process's cgroup is not writable; try --containment subreaper");
      }
    }
    ASSIGN_OR_RETURN(*setup_.mutable_runtime_directory(), MakeDirectory(tag));
    setup_.set_directory(setup_.runtime_directory() + "/state");
    RETURN_IF_ERROR(MakeDirectories(setup_.directory()));
    setup_.set_job_id(options.job_id);
    setup_.set_standalone(true);
    *setup_.mutable_stop_policy() = Override(DefaultStopPolicy(), options.spec.stop_policy());
    *setup_.mutable_no_follow() = options.spec.no_follow();
    *setup_.mutable_job_environment() = JobEnvironment(options.job_id);

    // A lease that never ends, for the sake of its kill timeout.
    wire::Lease& lease = *setup_.mutable_order()->mutable_lease();
    *lease.mutable_deadline() = ToProto(BootNow() + absl::Hours(24 * 365 * 100));
    *lease.mutable_policy() = DefaultFallbackPolicy();
    if (options.kill_timeout) {
      *lease.mutable_policy()->mutable_kill_timeout() = ToProto(*options.kill_timeout);
    }

    ASSIGN_OR_RETURN(auto sockets, PacketSocketPair());
    wire::KeeperSetup first = setup_;
    first.mutable_command();
    ASSIGN_OR_RETURN(const Peer self, Peer::Pin(sockets.first));
    *first.mutable_caller() = self.caller;
    RETURN_IF_ERROR(Spawn(first, sockets.second));
    sockets.second.Close();
    wire::KeeperStatus status;
    if (AwaitPacket(sockets.first, status, kFirstWord) != Received::kMessage) {
      return absl::UnavailableError("allstop-keeper did not start");
    }
    if (!status.receipt().error().empty()) return Refused(status.receipt().error());
    return setup_.runtime_directory();
  }

  std::optional<wire::PartProgress> OnKeeperLost(const wire::PartProgress& last) override {
    setup_.set_resource_count(last.receipt().resources_size());
    if (const auto sockets = PacketSocketPair(); sockets.ok()) {
      Spawn(setup_, sockets->second).IgnoreError();  // One that is starting has the lock.
    }
    return std::nullopt;
  }

 private:
  static StringMap JobEnvironment(const std::string& job_id) {
    StringMap environment;
    environment["ALLSTOP_JOB_ID"] = job_id;
    environment["ALLSTOP_NODE"] = Printable(HostName());
    environment["ALLSTOP_NODE_RANK"] = "0";
    environment["ALLSTOP_NUM_NODES"] = "1";
    return environment;
  }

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

  static absl::Status Spawn(const wire::KeeperSetup& setup, const Fd& socket) {
    RETURN_IF_ERROR(CheckKeeperIsInstalled());
    ASSIGN_OR_RETURN(const Fd lock, LockPartDirectory(setup.directory()));
    return InShortLivedChild([&] { return StartKeeper(setup, socket, lock).status(); });
  }

  // For a keeper that replaces a dead one.
  wire::KeeperSetup setup_;
};

}  // namespace

std::unique_ptr<Host> MakeAgentHost() { return std::make_unique<AgentHost>(); }

std::unique_ptr<Host> MakeStandaloneHost() { return std::make_unique<StandaloneHost>(); }

absl::Status InShortLivedChild(const std::function<absl::Status()>& start) {
  ASSIGN_OR_RETURN(const Fd error, MemoryFile(""));
  const pid_t child = fork();
  if (child < 0) return ErrnoError("fork");
  if (child == 0) _exit(WriteAll(error.get(), start().message()).ok() ? 0 : 1);
  // Under an ignored SIGCHLD this fails, but likewise only once the child has exited.
  TEMP_FAILURE_RETRY(waitpid(child, nullptr, 0));
  lseek(error.get(), 0, SEEK_SET);
  ASSIGN_OR_RETURN(const std::string message, ReadAll(error.get()));
  return message.empty() ? absl::OkStatus() : Refused(message);
}

}  // namespace allstop::cli
