#include "cli/exec/warnings.h"

#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <utility>

#include "allstop/internal/v1/caller.pb.h"
#include "common/os/packet_socket.h"
#include "common/os/process.h"
#include "common/part/witness.h"

namespace allstop::cli {
namespace {

// A sender that goes through a cgroup signals one process after another.
constexpr absl::Duration kSendingTime = absl::Milliseconds(200);

}  // namespace

Warnings::Warnings(EventLoop& loop, const JobControl& control) : loop_(loop), control_(control) {
  auto sockets = PacketSocketPair();
  if (!sockets.ok()) return;
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  sigprocmask(SIG_SETMASK, &all, &before);
  const pid_t self = getpid();
  witness_ = fork();
  if (witness_ == 0) BeWitness(self, sockets->second.get());
  sigprocmask(SIG_SETMASK, &before, nullptr);
  if (witness_ < 0) return;
  witness_pidfd_ = OpenPidfd(witness_).value_or(Fd());
  news_ = std::move(sockets->first);
  news_watch_ = loop_.WhenReadable(news_.get(), [this] {
    wire::ReaperNews news;
    const Received received = ReceivePacket(news_, news);
    if (received == Received::kMessage) Note(news.witnessed_signal(), Reach::kGroup);
    if (received == Received::kClosed) news_watch_ = {};
  });
}

Warnings::~Warnings() {
  if (SendSignal(witness_pidfd_, SIGKILL)) TEMP_FAILURE_RETRY(waitpid(witness_, nullptr, 0));
}

void Warnings::OnOwn(int signal) { Note(signal, Reach::kProcess).own = true; }

Warnings::Sending& Warnings::Note(int signal, Reach reach) {
  // A second one to this process is a sending of its own.
  const auto is_same = [&](const Sending& one) {
    return one.signal == signal && !(reach == Reach::kProcess && one.own);
  };
  const auto latest = std::find_if(sendings_.rbegin(), sendings_.rend(), is_same);
  if (latest != sendings_.rend()) {
    latest->reach = std::max(latest->reach, reach);
    return *latest;
  }
  const auto added = sendings_.insert(sendings_.end(), Sending{.signal = signal, .reach = reach});
  added->timer = loop_.After(kSendingTime, [this, added] { PassOn(added); });
  return *added;
}

void Warnings::PassOn(std::list<Sending>::iterator sending) {
  if (sending->own && sending->reach == Reach::kProcess) control_.SignalLeader(sending->signal);
  if (sending->own && sending->reach == Reach::kGroup) control_.SignalGroup(sending->signal);
  sendings_.erase(sending);
}

}  // namespace allstop::cli
