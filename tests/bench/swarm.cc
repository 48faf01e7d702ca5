// Many agents in one process. Each has the real core, its own certificate and its own mutual-TLS
// connection. Their keepers, processes and disks are simulated: a process obeys its signal at once.
//
//   swarm HEAD[,HEAD] CA_DIRECTORY COUNT [ADDRESS DIRECTORY]      for the nodes n1 to nCOUNT
//
// With an address, one server there answers the hubs for all of them, with a certificate that it
// writes to the directory. Every hundredth node hangs, and none of them can be a hub.
//
// For each line of input it prints how many agents are connected, how many run a part, and how many
// have ever seen their lease run out. After the line "stop dialing", none calls a head again.
#include <deque>
#include <iostream>
#include <list>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "agent/daemon/core/core.h"
#include "allstop/internal/v1/peer.pb.h"
#include "common/model/outcome.h"
#include "common/os/files.h"
#include "common/os/system.h"
#include "common/rpc/heads.h"
#include "common/rpc/server.h"
#include "common/rpc/turns.h"
#include "common/tls/certificates.h"

namespace allstop::agent {
namespace {

// Machines do not all boot in the same moment.
constexpr int kFirstDialsAtOnce = 32;

using Addresses = std::vector<std::string>;

Core NewCore(const std::string& name, const std::string& address, const Addresses& heads) {
  const Settings settings = {.node = name,
                             .boot_id = RandomHex(16),
                             .address = address.empty() ? "127.0.0.1:1" : address,
                             .cgroup_parent = "/sys/fs/cgroup/system.slice/allstop-agent.service",
                             .has_standby_heads = heads.size() > 1,
                             .forwards = false};
  Records records;
  for (const auto& [key, value] : Core::NewStore(settings, RandomHex(8))) records[key] = *value;
  return *Core::Load(settings, records, Now());
}

class SimulatedAgent {
 public:
  SimulatedAgent(const rpc::Dialer& dialer, const Addresses& heads, const std::string& name,
                 const std::string& address, rpc::Turns& dials)
      : loop_(dialer.loop()),
        turns_(dials),
        core_(NewCore(name, address, heads)),
        heads_(dialer, heads) {
    Flush();
  }

  bool connected() const { return core_.state().link.up(); }
  bool running() const { return !keepers_.empty(); }
  bool lost_lease() const { return lost_lease_; }

  // Thousands that call a dead head twice a second would leave this machine no time for anything
  // else.
  void StopDialing() { dials_ = false; }

  wire::RelayResponse Relay(const wire::RelayRequest& request) {
    wire::RelayResponse response;
    for (const std::string& id : request.job_ids()) {
      if (request.has_cancel()) core().CancelWithoutHead(id, request.cancel());
      Flush();
      if (const Part* part = Find(core_.state().parts, id))
        *response.add_reports() = ReportWithoutHead(core_.state(), *part);
    }
    return response;
  }

 private:
  Core& core() {
    core_.SetTime(Now());
    return core_;
  }

  // On a machine of its own, an agent would not wait for the others to hear from its keeper.
  void Flush() {
    for (CarryOutEffects(); !local_events_.empty(); CarryOutEffects()) {
      local_events_.front()();
      local_events_.pop_front();
    }
  }

  void CarryOutEffects() {
    const Effects effects = core().TakeEffects();
    lost_lease_ = lost_lease_ || core_.state().lease.expired();
    for (const KeeperCommand& command : effects.keeper_commands) ActAsKeeper(command);
    if (effects.hang_up || effects.dial) link_.reset();
    auto next = effects.sends.begin();
    if (effects.dial && dials_) Dial(*effects.dial, *next++);
    for (; link_ && next != effects.sends.end(); ++next) link_->Write(*next);
    // The benchmarks never name a job again once it has left memory.
    if (effects.read) local_events_.emplace_back([this] { core().OnRead(Page()); });
    if (effects.write) local_events_.emplace_back([this] { core().OnWritten(absl::OkStatus()); });
    timer_ = loop_.At(effects.wake_at, [this] { link_ ? Flush() : FlushInTurn(); });
  }

  // A dial takes a millisecond. Thousands in one round of the loop would keep the head's answers
  // unread until their agents have given up on them. The wait for a turn counts against the lease.
  void FlushInTurn() {
    timer_ = {};
    turns_.Add([this] { Flush(); });
  }

  void Dial(const agent::Dial& dial, const wire::LinkRequest& hello) {
    heads_.timing() = {dial.connect_timeout, dial.network_timeout};
    link_ = heads_.Stream<wire::LinkResponse>(
        hello, kNever,
        [this](const wire::LinkResponse& message) {
          core().OnHeadMessage(message);
          Flush();
        },
        [this](const absl::Status& status) {
          link_.reset();
          core().OnLinkDown(!rpc::IsUnreachable(status));
          FlushInTurn();
        });
  }

  // Says what a real keeper says, in as many steps.
  void ActAsKeeper(const KeeperCommand& command) {
    const std::string& id = command.job_id;
    if (command.kind == KeeperCommand::Kind::kLaunch) {
      *keepers_[id].mutable_receipt()->mutable_start_time() = ToProto(core_.state().now.wall);
    }
    wire::KeeperStatus* status = Find(keepers_, id);
    if (status == nullptr) return;
    const auto tell = [&] {
      local_events_.emplace_back([this, id, told = *status] { core().OnKeeperStatus(id, told); });
    };
    if (!command.setup.order().has_stop()) return tell();

    v1::Receipt& receipt = *status->mutable_receipt();
    status->set_outcome(v1::Part::PENDING);
    receipt.set_signal("TERM");
    receipt.set_signalled_count(1);
    *receipt.mutable_signal_time() = ToProto(core_.state().now.wall);
    AddCheck(receipt, "processes", v1::Check::ALIVE, "the part's cgroup has processes");
    tell();
    status->set_outcome(v1::Part::VERIFIED);
    receipt.set_exit_code(143);
    receipt.set_memory_released_bytes(1 << 20);
    *receipt.mutable_gone_time() = ToProto(core_.state().now.wall);
    receipt.clear_checks();
    AddCheck(receipt, "processes", v1::Check::GONE, "the kernel reports the part's cgroup empty");
    tell();
    keepers_.erase(id);
  }

  EventLoop& loop_;
  rpc::Turns& turns_;
  Core core_;
  rpc::Heads heads_;
  std::unique_ptr<rpc::ClientCall> link_;
  std::map<std::string, wire::KeeperStatus> keepers_;
  std::list<Task> local_events_;
  Subscription timer_;
  bool lost_lease_ = false;
  bool dials_ = true;
};

absl::StatusOr<rpc::Runtime*> ServePeers(rpc::Server& server, const std::string& address,
                                         const TlsFiles& files,
                                         std::deque<SimulatedAgent>& agents) {
  server.Handle<wire::RelayRequest>([&agents](const rpc::Call& call, const auto& request) {
    size_t number = 0;
    if (!absl::SimpleAtoi(absl::StripPrefix(request.for_node(), "n"), &number) ||
        number - 1 >= agents.size()) {
      return Invalid("no such node");
    }
    if (number % 100 != 0) call->Reply(agents[number - 1].Relay(request));
    return absl::OkStatus();
  });
  return server.Start(address, files);
}

absl::Status RunSwarm(const Addresses& heads, const std::string& ca_directory, size_t count,
                      const std::string& address, const std::string& directory) {
  KeyPair authority;
  ASSIGN_OR_RETURN(authority.certificate, ReadFile(ca_directory + "/cert.pem"));
  ASSIGN_OR_RETURN(authority.key, ReadFile(ca_directory + "/key.pem"));
  ASSIGN_OR_RETURN(const std::string key, CreateKey());
  ASSIGN_OR_RETURN(const std::string public_key, PublicKeyOf(key));
  RaiseDescriptorLimit();
  EventLoop loop;
  rpc::Turns dials(loop);
  std::deque<SimulatedAgent> agents;
  rpc::Server server(loop);
  rpc::Runtime* runtime = nullptr;
  if (address.empty()) {
    runtime = &rpc::Runtime::Start(loop);
  } else {
    const TlsFiles files = {.ca = ca_directory + "/cert.pem",
                            .certificate = directory + "/cert.pem",
                            .key = directory + "/key.pem"};
    ASSIGN_OR_RETURN(const std::string certificate,
                     IssueCertificate(authority, {Role::kNode, "n0"}, public_key, kUsualLifetime,
                                      {NodeServerName("*")}));
    RETURN_IF_ERROR(ReplaceFile(files.certificate, certificate));
    RETURN_IF_ERROR(ReplaceFile(files.key, key));
    ASSIGN_OR_RETURN(runtime, ServePeers(server, address, files, agents));
  }

  size_t first_waiting = 0;
  loop.BeforeSleep([&] {
    while (first_waiting < agents.size() && agents[first_waiting].connected()) ++first_waiting;
    while (agents.size() < std::min(count, first_waiting + kFirstDialsAtOnce)) {
      const std::string name = absl::StrCat("n", agents.size() + 1);
      const auto issued =
          IssueCertificate(authority, {Role::kNode, name}, public_key, kUsualLifetime);
      ALLSTOP_CHECK(issued.ok());
      agents.emplace_back(rpc::Dialer(*runtime, {authority.certificate, *issued, key}), heads, name,
                          address, dials);
    }
  });
  const Subscription questions = loop.WhenReadable(STDIN_FILENO, [&] {
    std::string line;
    if (!std::getline(std::cin, line)) std::_Exit(0);
    if (line == "stop dialing") std::ranges::for_each(agents, &SimulatedAgent::StopDialing);
    std::cout << std::ranges::count_if(agents, &SimulatedAgent::connected) << ' '
              << std::ranges::count_if(agents, &SimulatedAgent::running) << ' '
              << std::ranges::count_if(agents, &SimulatedAgent::lost_lease) << std::endl;
  });
  loop.Run();
  return absl::OkStatus();
}

}  // namespace
}  // namespace allstop::agent

int main(int argc, char** argv) {
  size_t count = 0;
  const bool serves = argc == 6;
  const absl::Status status =
      (argc == 4 || serves) && absl::SimpleAtoi(argv[3], &count)
          ? allstop::agent::RunSwarm(absl::StrSplit(argv[1], ','), argv[2], count,
                                     serves ? argv[4] : "", serves ? argv[5] : "")
          : allstop::Invalid("see swarm.cc");
  std::cerr << "swarm: " << status.message() << '\n';
  return 1;
}
