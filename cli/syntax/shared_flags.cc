#include "cli/syntax/shared_flags.h"

#include <unistd.h>

#include "absl/strings/numbers.h"
#include "cli/syntax/hostfile.h"
#include "common/base/printable.h"
#include "common/model/host_range.h"
#include "common/model/names.h"
#include "common/model/signals.h"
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
      .Choice("--on-head-lost",
              "keep lets jobs run on without bound, for a pilot with kill-jobs [cancel]",
              Policy::OnHeadLost_descriptor(),
              [policy](int choice) {
                policy->set_on_head_lost(static_cast<Policy::OnHeadLost>(choice));
              })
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

void DeclareStopPolicy(Command& command, v1::StopPolicy* policy, bool overriding) {
  const auto help = [&](const char* text, const char* fallback) {
    return absl::StrCat(text, " [", overriding ? "the job's" : fallback, "]");
  };
  command
      .Duration("--grace", help("From the signal to the kill; 0 kills at once", "30s"),
                [policy](absl::Duration grace) { *policy->mutable_grace() = ToProto(grace); })
      .Value("--signal S", help("The polite signal", "TERM"),
             [policy](const std::string& name) {
               ASSIGN_OR_RETURN(*policy->mutable_signal(), CanonicalSignal(name));
               return absl::OkStatus();
             })
      .Choice("--signal-to", help("Who gets it; auto lets a trainer save first", "auto"),
              v1::StopPolicy::SignalTo_descriptor(), [policy](int to) {
                policy->set_signal_to(static_cast<v1::StopPolicy::SignalTo>(to));
              });
}

void DeclareJobFilter(Command& command, v1::JobFilter* filter, std::initializer_list<int> states) {
  command.Pairs("-l,--label K=V", "Only jobs with this label", filter->mutable_labels())
      .Values("--owner NAME", "Only jobs of this owner, or of one of several",
              EachOf([filter](const std::string& name) {
                filter->add_owners(name);
                return absl::OkStatus();
              }))
      .Texts("--node,--nodes RANGE", "Only jobs with a part on one of these nodes",
             filter->mutable_nodes())
      .Text("--set NAME", "Only jobs of this node set", filter->mutable_node_set())
      .Duration("--older-than", "Only jobs that were created at least this long ago",
                [filter](absl::Duration age) { *filter->mutable_older_than() = ToProto(age); })
      .Choices(
          "--state", "Only jobs in one of these states", v1::Job::State_descriptor(),
          [filter](int state) { filter->add_states(static_cast<v1::Job::State>(state)); }, states);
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

Command::Take Number(int most, std::function<void(int)> set, int least) {
  return [least, most, set = std::move(set)](const std::string& text) {
    int number = 0;
    if (!absl::SimpleAtoi(text, &number) || number < least || number > most) {
      return Invalid(Quote(text), " is not a number from ", least, " to ", most);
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
