#include "cli/syntax/shared_flags.h"

#include <unistd.h>

#include "absl/strings/numbers.h"
#include "cli/syntax/hostfile.h"
#include "common/base/printable.h"
#include "common/model/host_range.h"
#include "common/model/names.h"
#include "common/os/files.h"
#include "common/os/input_file.h"

namespace allstop::cli {

void DeclareFallback(Command& command, v1::FallbackPolicy* policy) {
  using Policy = v1::FallbackPolicy;
  const auto into = [policy](google::protobuf::Duration* (Policy::*field)()) {
    return [policy, field](absl::Duration value) { *(policy->*field)() = ToProto(value); };
  };
  command
      .Choice("--fallback", "What to do when an agent or the head is lost",
              Policy::Action_descriptor(),
              [policy](int action) { policy->set_action(static_cast<Policy::Action>(action)); })
      .Choice("--scope", "Which nodes to power off [node-set]", Policy::Scope_descriptor(),
              [policy](int scope) { policy->set_scope(static_cast<Policy::Scope>(scope)); })
      .Duration("--lease", "How long jobs run without the head [60s]", into(&Policy::mutable_lease))
      .Duration("--ack-timeout", "How long an agent has to confirm a cancel [30s]",
                into(&Policy::mutable_ack_timeout))
      .Duration("--kill-timeout", "From the kill to STUCK [60s]",
                into(&Policy::mutable_kill_timeout))
      .Duration("--fence-delay", "How long a cause must last before a power-off [30s]",
                into(&Policy::mutable_fence_delay))
      .Choice("--strays", "What to do about processes of no job that hold a GPU [hold]",
              Policy::Strays_descriptor(),
              [policy](int rule) { policy->set_strays(static_cast<Policy::Strays>(rule)); })
      .Values("--allow-stray NAME",
              "A program that may do so. The names replace the last ones; '' leaves none",
              [policy](const std::string& name) {
                if (!IsUtf8(name)) return Invalid(Quote(name), " is not the name of a process");
                policy->add_allowed_strays(name);
                return absl::OkStatus();
              });
}

void DeclareContainment(Command& command, const std::string& help, std::string* target) {
  command.Value("--containment auto|cgroup|subreaper", help, [target](const std::string& kind) {
    *target = ChoiceName(kind);
    return *target == "auto" || *target == "cgroup" || *target == "subreaper"
               ? absl::OkStatus()
               : Invalid(Quote(kind), " is not auto, cgroup or subreaper");
  });
}

void DeclareHostfile(Command& command, const std::string& help,
                     std::function<void(const std::string&)> take) {
  const auto read = [take = std::move(take)](const std::string& path) {
    if (path.empty()) return Invalid("it is empty");
    const bool piped = path == "-";
    const std::string name = piped ? "standard input" : path;
    ASSIGN_OR_RETURN(const std::string text, piped
                                                 ? ReadInput(STDIN_FILENO, name, kHostfileLimitMib)
                                                 : ReadInputFile(path, kHostfileLimitMib));
    ASSIGN_OR_RETURN(const std::vector<std::string> nodes, ParseHostfile(text, name));
    take(FoldHosts(nodes));
    return absl::OkStatus();
  };
  command.Value("--hostfile FILE", help + ", as for mpirun; - is standard input", read);
}

Command::Take Number(int most, std::function<void(int)> set) {
  return [most, set = std::move(set)](const std::string& text) {
    int number = 0;
    if (!absl::SimpleAtoi(text, &number) || number < 1 || number > most) {
      return Invalid(Quote(text), " is not a number from 1 to ", most);
    }
    set(number);
    return absl::OkStatus();
  };
}

Command::Take Into(std::string* target) {
  return [target](const std::string& text) {
    *target = text;
    return absl::OkStatus();
  };
}

}  // namespace allstop::cli
