#include "agent/resources/shared/wave_sender.h"

#include <poll.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <memory>
#include <utility>

#include "common/model/signals.h"
#include "common/os/system.h"
#include "common/signalling/local_processes.h"

namespace allstop::resources {
namespace {

void AwaitAnExit(const std::vector<ProcessId>& awaited) {
  constexpr size_t kMostAwaited = 64;
  std::vector<Fd> pidfds;
  std::vector<pollfd> events;
  for (size_t i = 0; i < awaited.size() && i < kMostAwaited; ++i) {
    if (!pidfds.emplace_back(OpenProcess(awaited[i])).valid()) return;
    events.push_back({.fd = pidfds.back().get(), .events = POLLIN});
  }
  poll(events.data(), events.size(),
       static_cast<int>(absl::ToInt64Milliseconds(SignalWaves::kInterval)));
}

}  // namespace

ProcessPlace LocalPlace(std::function<std::vector<pid_t>()> list) {
  const auto details = std::make_shared<ProcessDetails>();
  return {.look =
              [list = std::move(list), details] {
                std::vector<SeenProcess> processes = SeeProcesses(list());
                details->AddTo(processes);
                return std::optional(processes);
              },
          .send = [](const Wave& wave,
                     int signal) { return static_cast<int>(SendWave(wave, signal).size()); },
          .pause = AwaitAnExit};
}

WaveSender::WaveSender(ProcessPlace place, const v1::StopPolicy& policy, bool of_ranks)
    : place_(std::move(place)),
      signal_(SignalNumber(policy.signal())),
      kill_at_(BootNow() + FromProto(policy.grace())),
      waves_(signal_, of_ranks) {}

bool WaveSender::NeedsWaves() {
  const std::optional<std::vector<SeenProcess>> processes = place_.look();
  wave_ = processes ? waves_.Next(BootNow(), kill_at_, *processes) : Wave{.last = true};
  return !wave_.last;
}

int WaveSender::Begin() { return place_.send(wave_, signal_); }

void WaveSender::Finish() {
  while (!wave_.last && BootNow() < kill_at_) {
    place_.pause(waves_.awaited());
    const std::optional<std::vector<SeenProcess>> processes = place_.look();
    if (!processes) continue;
    wave_ = waves_.Next(BootNow(), kill_at_, *processes);
    place_.send(wave_, signal_);
  }
}

void WaveSender::FinishInBackground() {
  if (fork() != 0) return;
  prctl(PR_SET_NAME, "allstop-signal");
  Finish();
  _exit(0);
}

std::optional<int> SendNotice(const ProcessPlace& place, int signal) {
  const std::optional<std::vector<SeenProcess>> processes = place.look();
  if (!processes) return std::nullopt;
  return place.send({.signal = ReceiversOfNotice(*processes, signal)}, signal);
}

}  // namespace allstop::resources
