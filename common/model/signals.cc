#include "common/model/signals.h"

#include <array>
#include <csignal>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "common/base/printable.h"

namespace allstop {
namespace {

struct Signal {
  absl::string_view name;
  int number;
};

constexpr auto kSignals = std::to_array<Signal>({
    {"TERM", SIGTERM},
    {"INT", SIGINT},
    {"HUP", SIGHUP},
    {"QUIT", SIGQUIT},
    {"USR1", SIGUSR1},
    {"USR2", SIGUSR2},
    {"KILL", SIGKILL},
    {"ABRT", SIGABRT},
    {"ALRM", SIGALRM},
    {"XCPU", SIGXCPU},
    {"URG", SIGURG},
    {"PWR", SIGPWR},
    {"WINCH", SIGWINCH},
    {"TSTP", SIGTSTP},
    {"CONT", SIGCONT},
});

}  // namespace

absl::StatusOr<std::string> CanonicalSignal(absl::string_view text) {
  const std::string upper = absl::AsciiStrToUpper(absl::StripAsciiWhitespace(text));
  const absl::string_view wanted = absl::StripPrefix(upper, "SIG");
  for (const auto& [name, number] : kSignals) {
    if (wanted == name || upper == absl::StrCat(number)) return std::string(name);
  }
  const auto name_of = [](std::string* out, const Signal& s) { absl::StrAppend(out, s.name); };
  return Invalid(Quote(text), " is not a signal that a job can be sent; use one of ",
                 absl::StrJoin(kSignals, ", ", name_of));
}

int SignalNumber(absl::string_view name) {
  for (const Signal& signal : kSignals) {
    if (signal.name == name) return signal.number;
  }
  return SIGTERM;
}

}  // namespace allstop
