#include "agent/resources/node_check/node_check.h"

#include <algorithm>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <utility>

#include "absl/time/clock.h"
#include "agent/resources/node_check/surveyor.h"
#include "agent/resources/stray_ladder/stray_ladder.h"
#include "common/base/duration.h"
#include "common/base/printable.h"
#include "common/os/background.h"
#include "common/os/system.h"

namespace allstop::resources {
namespace {

constexpr absl::Duration kBetweenLooks = absl::Milliseconds(100);
// A driver frees a dead process's memory late, and an agent takes a moment to replace a keeper.
// Neither may get a node drained or a job killed.
constexpr absl::Duration kSettlingTime = absl::Seconds(5);

bool WasKilled(const ProcessId& id, const wire::StrayLadder& ladder) {
  return std::any_of(ladder.processes().begin(), ladder.processes().end(), [&](const auto& one) {
    return one.killed() && ProcessId{one.pid(), one.start_ticks()} == id;
  });
}

class NodeChecker {
 public:
  explicit NodeChecker(const wire::NodeCheck& check)
      : check_(check),
        surveyor_(std::make_shared<Surveyor>(check.allowed_strays(), check.gpu_ids())) {}

  wire::NodeCheckReport Run() {
    Look();
    Settle();
    if (check_.has_kill() && HasAnyToEnd()) EndStrays();
    return Report();
  }

 private:
  void Look() {
    std::optional<Survey> survey;
    if (!hangs_) {
      survey = RunWithin(FromProto(check_.timeout()),
                         [surveyor = surveyor_] { return surveyor->Look(); });
    }
    hangs_ = !survey;
    if (hangs_) {
      survey.emplace().errors = {"a driver or a process has not answered within " +
                                 ShowDuration(FromProto(check_.timeout()))};
    }
    // A stray stays one while it lives and its GPU does not answer.
    for (const Stray& stray : survey_.strays) {
      if (!survey->answered.contains(stray.holder.uuid()) && !stray.dead &&
          IsAlive(stray.process()) && !Lists(*survey, stray.holder)) {
        survey->strays.push_back(stray);
      }
    }
    survey_ = *std::move(survey);
    for (const Stray& stray : survey_.strays) first_seen_.try_emplace(stray.process(), BootNow());
  }

  void LookAgain() {
    absl::SleepFor(kBetweenLooks);
    Look();
  }

  static bool Lists(const Survey& survey, const v1::Holder& holder) {
    const auto is_it = [&](const v1::Holder& other) {
      return other.pid() == holder.pid() && other.uuid() == holder.uuid();
    };
    return std::ranges::any_of(survey.strays, is_it, &Stray::holder) ||
           std::ranges::any_of(survey.others, is_it);
  }

  // Whether the caller has agreed to its end. A forked child shows only once its parent is dead.
  bool IsMeant(const Stray& stray) const {
    const auto is_listed = [&](const Stray& one) {
      return std::ranges::any_of(check_.only(), [&](const v1::Holder& shown) {
        return shown.pid() == one.holder.pid() &&
               (one.dead || shown.start_ticks() == one.facts.start_ticks());
      });
    };
    const auto is_its_parent = [&](const Stray& other) {
      return other.dead && other.holder.device() == stray.holder.device() && is_listed(other);
    };
    return check_.only().empty() || is_listed(stray) ||
           (stray.heir && std::ranges::any_of(survey_.strays, is_its_parent));
  }

  bool HasAnyToEnd() const {
    return std::ranges::any_of(survey_.strays, [&](const Stray& stray) { return IsMeant(stray); });
  }

  bool MayGetAKeeper(const Stray& stray) const {
    return stray.may_be_in_a_job() && BootNow() - first_seen_.at(stray.process()) < kSettlingTime;
  }

  // Waits for as long as the result may still change by itself. Before a kill, that includes who
  // the strays are: a forked child is one only for as long as a dead pid is listed.
  void Settle() {
    const auto may_pass = [](const Stray& stray) { return stray.dead || stray.may_be_in_a_job(); };
    const auto is_unsettled = [&] {
      return survey_.strays.empty() ? survey_.unsettled
                                    : std::ranges::any_of(survey_.strays, may_pass);
    };
    const BootTime end = BootNow() + kSettlingTime;
    while (is_unsettled() && BootNow() < end && !hangs_) LookAgain();
  }

  void EndStrays() {
    const absl::Duration kill_timeout = FromProto(check_.kill_timeout());
    // A stray may show only when another has been killed, and then has a grace of its own.
    const BootTime latest =
        BootNow() + kSettlingTime + 2 * FromProto(check_.kill().grace()) + kill_timeout;
    BootTime give_up = BootNow() + kill_timeout;
    for (wire::StrayLadder ladder; HasAnyToEnd() && BootNow() < latest; LookAgain()) {
      std::set<ProcessId> processes;
      for (const Stray& stray : survey_.strays) {
        if (stray.dead || MayGetAKeeper(stray) || !IsMeant(stray)) continue;
        processes.insert(stray.process());
        signalled_.try_emplace({stray.holder.uuid(), stray.holder.pid()}, stray.holder);
      }
      const bool all_killed = std::ranges::all_of(survey_.strays, [&](const Stray& stray) {
        return stray.dead || !IsMeant(stray) || WasKilled(stray.process(), ladder);
      });
      if (all_killed && BootNow() >= give_up) return;
      if (!all_killed) give_up = BootNow() + kill_timeout;
      refusal_.Update(
          StepStrayLadder({processes.begin(), processes.end()}, check_.kill(), ladder).status);
    }
    if (survey_.strays.empty()) Settle();
  }

  wire::NodeCheckReport Report() const {
    wire::NodeCheckReport report;
    for (const Stray& stray : survey_.strays) {
      v1::Holder& holder = *report.add_strays() = stray.holder;
      holder.set_start_ticks(stray.facts.start_ticks());
      if (!IsMeant(stray)) holder.set_remark("spared, since it came after the list was made");
    }
    report.mutable_others()->Assign(survey_.others.begin(), survey_.others.end());
    for (const auto& [line, holder] : signalled_) {
      if (survey_.answered.contains(holder.uuid()) && !Lists(survey_, holder)) {
        *report.add_ended() = holder;
      }
    }
    for (const std::string& error : survey_.errors) report.add_errors(Printable(error));
    if (!survey_.strays.empty()) {
      if (!refusal_.ok()) report.add_errors(Printable(refusal_.message()));
      report.set_result(wire::NodeCheckReport::HELD);
    } else {
      report.set_result(survey_.errors.empty() ? wire::NodeCheckReport::FREE
                                               : wire::NodeCheckReport::UNKNOWN);
    }
    return report;
  }

  const wire::NodeCheck& check_;
  // Once a look `hangs_`, its thread has this to itself.
  const std::shared_ptr<Surveyor> surveyor_;
  bool hangs_ = false;
  Survey survey_;
  std::map<ProcessId, BootTime> first_seen_;
  // By UUID and pid.
  std::map<std::pair<std::string, pid_t>, v1::Holder> signalled_;
  absl::Status refusal_;
};

}  // namespace

wire::NodeCheckReport RunNodeCheck(const wire::NodeCheck& check) {
  return NodeChecker(check).Run();
}

}  // namespace allstop::resources
