#include "agent/resources/ray/probe.h"

#include <unistd.h>

#include "absl/strings/escaping.h"
#include "absl/strings/str_replace.h"
#include "absl/time/clock.h"
#include "agent/resources/ray/processes.h"
#include "common/base/printable.h"

namespace allstop::resources {
namespace {

constexpr absl::string_view kReportPrefix = "allstop-report:";
// A probe takes seconds to start, so it stays a little for what is about to end.
constexpr absl::Duration kProbePatience = absl::Seconds(1);

template <typename T>
std::optional<T> Decoded(absl::string_view text) {
  std::string bytes;
  T message;
  if (!absl::Base64Unescape(text, &bytes) || !message.ParseFromString(bytes)) return std::nullopt;
  return message;
}

wire::RayReport Failed(const std::string& why) {
  wire::RayReport report;
  report.set_error(why);
  return report;
}

}  // namespace

std::string NewProbeId() { return "allstop-check-" + RandomHex(8); }

absl::StatusOr<std::string> StartProbe(const RayDashboard& ray, const wire::RayNode& node,
                                       const wire::RayOrder& order) {
  const std::string command = absl::StrCat(
      "for helper in '", absl::StrReplaceAll(SiblingProgram("allstop-helper"), {{"'", "'\\''"}}),
      R"sh(' "$(readlink -f "$(command -v allstop)")-helper"; do )sh",
      R"([ -x "$helper" ] && exec "$helper" ray-probe )",
      absl::Base64Escape(order.SerializeAsString()), "; done; exit 127");
  std::string id = NewProbeId();
  RETURN_IF_ERROR(ray.Submit(id, command, &node));
  return id;
}

std::optional<wire::RayReport> FinishProbe(const RayDashboard& ray, const wire::RayJob& probe) {
  const std::string logs = ray.Logs(probe.submission_id()).value_or("");
  if (probe.driver_exit_code() == 127) return Failed(kNotInstalled);
  if (probe.driver_exit_code() > 0) {
    return Failed(absl::StrCat("allstop-helper exits with ", probe.driver_exit_code()));
  }
  size_t start = logs.find(std::string(kReportPrefix));
  const size_t end = logs.find('\n', start);
  if (end == std::string::npos) return std::nullopt;
  start += kReportPrefix.size();
  return Decoded<wire::RayReport>(logs.substr(start, end - start));
}

int RunProbe(const std::string& order) {
  std::optional<wire::RayOrder> next = Decoded<wire::RayOrder>(order);
  if (!next) return 2;
  wire::RayReport report = Failed("its raylet cannot be seen");
  int signalled = 0;
  int killed = 0;
  for (const BootTime end = BootNow() + kProbePatience; FindRaylet(next->node_id());) {
    report = CarryOut(*next);
    report.set_signalled_count(signalled += report.signalled_count());
    report.set_killed_count(killed += report.killed_count());
    if (next->only_look() || IsClear(report) || BootNow() >= end) break;
    *next->mutable_trail() = report.trail();
    absl::SleepFor(absl::Milliseconds(100));
  }
  const std::string line =
      absl::StrCat(kReportPrefix, absl::Base64Escape(report.SerializeAsString()), "\n");
  return WriteAll(STDOUT_FILENO, line).ok() ? 0 : 1;
}

}  // namespace allstop::resources
