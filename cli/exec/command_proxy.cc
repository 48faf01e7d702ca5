#include "cli/exec/command_proxy.h"

#include <algorithm>
#include <cstring>

#include "absl/strings/str_join.h"
#include "cli/exec/start_reaper.h"
#include "common/base/printable.h"
#include "common/model/resources.h"
#include "common/os/packet_socket.h"
#include "common/os/system.h"
#include "common/part/enclosing_parts.h"
#include "common/part/files.h"
#include "common/part/job_socket.h"
#include "common/part/witness.h"

namespace allstop::cli {
namespace {

constexpr absl::Duration kGreetingTime = absl::Seconds(30);
constexpr absl::Duration kRedial = absl::Milliseconds(100);
// How long to wait for a new keeper, once only a keeper is left to wait for.
constexpr absl::Duration kKeeperPatience = absl::Seconds(10);

}  // namespace

absl::StatusOr<wire::PartProgress> CommandProxy::Run() {
  ASSIGN_OR_RETURN(keeper_, ConnectForPackets(JobSocketPath(runtime_directory_)));
  ASSIGN_OR_RETURN(const StringMap environment, Greet());
  if (!options_.resources.empty()) {
    wire::Attachment attachment;
    for (const v1::Resource& resource : options_.resources) {
      *attachment.add_tracked()->mutable_resource() = resource;
    }
    RETURN_IF_ERROR(Attach(runtime_directory_, attachment));
    if (!std::ranges::all_of(options_.resources, IsClaim)) {
      RETURN_IF_ERROR(AwaitOuterHeads(runtime_directory_));
    }
  }

  // Up to here a signal simply ends this process, and the keeper then ends the part.
  sigset_t callers_mask;
  sigprocmask(SIG_BLOCK, nullptr, &callers_mask);
  const Subscription signals =
      loop_.OnSignals({SIGTERM, SIGINT, SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2, SIGALRM, SIGXCPU, SIGURG,
                       SIGPWR, SIGWINCH, SIGTSTP, SIGCONT, SIGTTOU, SIGPIPE},
                      [this](int signal) { OnSignal(signal); });
  warnings_.emplace(loop_, control_);
  ASSIGN_OR_RETURN(news_, StartReaper({.runtime_directory = runtime_directory_,
                                       .program = options_.command[0],
                                       .argv = options_.command,
                                       .environment = environment,
                                       .mask = callers_mask},
                                      control_));
  keeper_watch_ = loop_.WhenReadable(keeper_.get(), [this] { ReadKeeper(); });
  news_watch_ = loop_.WhenReadable(news_.get(), [this] { ReadNews(); });
  loop_.BeforeSleep([this] {
    const bool over =
        progress_.outcome() == v1::Part::VERIFIED || progress_.outcome() == v1::Part::STUCK;
    if (over || !trouble_.ok()) loop_.Stop();
  });
  loop_.Run();
  warnings_.reset();
  RETURN_IF_ERROR(trouble_);
  return progress_;
}

// systemd gives each unit that variable, and may signal only its main process.
int CommandProxy::stopped_by_manager() const {
  if (cgroup_terminated_) return SIGTERM;
  const bool overtaken = std::ranges::count(progress_.receipt().timeline(),
                                            v1::Moment::SIGNALLED_BY_OTHERS, &v1::Moment::kind) > 0;
  return overtaken || !GetEnv("INVOCATION_ID").empty() ? stop_signal_ : 0;
}

absl::StatusOr<StringMap> CommandProxy::Greet() {
  wire::JobSocketRequest request;
  Environment environment = OwnEnvironment();
  // The command's shims have to tell every part around it, also where the variable was lost.
  const std::vector<std::string> outer =
      EnclosingParts(runtime_directory_, GetEnv(kRuntimeDirectoriesVariable));
  if (!outer.empty()) environment[kRuntimeDirectoriesVariable] = absl::StrJoin(outer, ":");
  *request.mutable_greet() = MakeGreeting(environment);
  SendPacket(keeper_, request);
  wire::JobSocketResponse response;
  if (AwaitPacket(keeper_, response, kGreetingTime) != Received::kMessage) {
    return absl::UnavailableError("the part's keeper did not answer, so nothing was started");
  }
  if (!response.error().empty()) return Refused(response.error());
  return response.environment();
}

void CommandProxy::OnSignal(int signal) {
  if (IsIgnored(signal) || signal == SIGPIPE || signal == SIGTTOU) return;
  if (std::ranges::count(kWarningSignals, signal) > 0) return warnings_->OnOwn(signal);
  if (signal == SIGWINCH || signal == SIGTSTP || signal == SIGCONT)
    return control_.SignalGroup(signal);

  if (!stop_) {
    stop_signal_ = signal;
    const std::string name = sigabbrev_np(signal);
    wire::Farewell& farewell = *stop_.emplace().mutable_stop();
    farewell.set_reason("`allstop exec` got SIG" + name);
    if (options_.spec.stop_policy().signal().empty()) farewell.mutable_policy()->set_signal(name);
  } else if (signal == SIGINT) {
    stop_->mutable_stop()->mutable_policy()->mutable_grace();  // Only a person means more by two.
  }
  SendPacket(keeper_, *stop_);
}

void CommandProxy::ReadKeeper() {
  wire::JobSocketResponse response;
  const Received received = ReceivePacket(keeper_, response);
  if (received == Received::kMessage && response.has_progress()) progress_ = response.progress();
  if (received != Received::kClosed) return;
  keeper_watch_ = {};
  keeper_.Close();
  keeper_lost_at_ = BootNow();
  FindKeeper();
}

void CommandProxy::ReadNews() {
  wire::ReaperNews news;
  const Received received = ReceivePacket(news_, news);
  if (received == Received::kClosed || news.empty()) {
    news_watch_ = {};
    reaper_done_ = true;
    // In case the keeper has never heard of the reaper, and still waits for it.
    wire::JobSocketRequest request;
    request.mutable_stop()->set_reason("the reaper of `allstop exec` was killed");
    if (received == Received::kClosed && !stop_) SendPacket(keeper_, stop_.emplace(request));
  } else if (news.leader_pid() != 0) {
    control_.OnStarted(news.leader_pid());
  } else if (news.witnessed_signal() != 0) {
    warnings_->OnSeenInCgroup(news.witnessed_signal());
  } else if (news.cgroup_terminated()) {
    cgroup_terminated_ = true;
  } else if (news.stop_signal() != 0 && !stop_ &&
             progress_.outcome() == v1::Part::OUTCOME_UNSPECIFIED) {
    control_.OnCommandStopped(news.stop_signal());
  }
}

void CommandProxy::FindKeeper() {
  absl::StatusOr<Fd> keeper = ConnectForPackets(JobSocketPath(runtime_directory_));
  wire::JobSocketRequest greeting;
  greeting.mutable_greet();
  if (keeper.ok() && SendPacket(*keeper, greeting)) {
    keeper_ = *std::move(keeper);
    keeper_watch_ = loop_.WhenReadable(keeper_.get(), [this] { ReadKeeper(); });
    if (stop_) SendPacket(keeper_, *stop_);
    return;
  }
  if (const std::optional<wire::PartProgress> end = host_.OnKeeperLost(progress_)) {
    progress_ = *end;
    return;
  }
  if (!reaper_done_ && !stop_) keeper_lost_at_ = BootNow();
  if (BootNow() - keeper_lost_at_ > kKeeperPatience) {
    trouble_ = absl::UnavailableError("the part has lost its keeper, and is not known to be gone");
  }
  timer_ = loop_.After(kRedial, [this] { FindKeeper(); });
}

}  // namespace allstop::cli
