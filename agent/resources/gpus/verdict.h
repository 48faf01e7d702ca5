// Which lines of the driver's lists are held against a part.
//
//   alive     A live or dead process of the part's, on any GPU. The keeper remembers those that it
//             saw at a heartbeat in the last ten minutes.
//   alive     Anything new on a claimed GPU, except an MPS server.
//   unknown   Without a claim, a pid that has no process, on a GPU that the part may have had open.
//
// Such a pid is someone else's if it is older than the part, which its number shows until half of
// pid_max further pids have been used, or if it outlasts the drain time and strangers account for
// it. The other lines are of other jobs or of strays, and the keeper weighs the strays.
//
// An error of the driver's makes the check unknown, unless the kernel shows that it cannot matter:
// the GPU is not claimed, the part was not seen on it, and no suspect has it open.
#pragma once

#include <set>
#include <vector>

#include "agent/resources/claims/suspects.h"
#include "agent/resources/gpus/observer.h"

namespace allstop::resources {

// Decides whether the part has left anything on a GPU, and fills in the response.
class GpuVerdict {
 public:
  GpuVerdict(const wire::HelperRequest& request, GpuObserver& observer, wire::GpuWatch& watch,
             wire::HelperResponse& response)
      : request_(request),
        observer_(observer),
        suspects_(request, observer.start_ticks()),
        watch_(watch),
        response_(response) {}

  // For when the observer has followed the driver's lists.
  absl::Status Judge();

  // For when the driver has given `error` instead.
  absl::Status JudgeWithoutDriver(const absl::Status& error);

  // Fails if a suspect stray may be on a GPU about which the driver has not answered. `error` is
  // the driver's, if it has answered about none.
  absl::Status CheckNoSuspectIsUnlisted(const absl::Status& error);

 private:
  using Entry = wire::GpuWatch::Entry;

  enum class Owner {
    kPart,
    // It has come to a claimed GPU since the claim.
    kLatecomer,
    // It has no process, on a GPU that the part had open without being listed.
    kLikelyPart,
    // It has no process, and may be that of one that exited just before the ladder.
    kUnknown,
    kStranger,
  };

  Owner OwnerOf(const Entry& entry);
  absl::Status Failed(const absl::Status& error);
  absl::StatusOr<std::vector<ProcessId>> SuspectsOnGpus(const std::set<int>& but) const;
  bool KernelCanTell();
  absl::Status AskTheKernel(const absl::Status& error);
  absl::Status CheckNoSuspectHasAForeignPid() const;
  bool WasListedEarlier(pid_t pid) const;
  absl::Status CheckNoOlderProcessHasCome() const;
  absl::Status CheckAllListed();
  bool WasSeenOutside(const Entry& entry) const;
  absl::Status AboutStrangers(absl::Status doubt);
  absl::Status CheckNoClientIsHidden() const;
  bool IsAStrangersLeak(const Entry& entry);
  bool HasHadTimeToDrain();
  absl::Status Alive(const std::vector<Entry>& held);
  bool IsInherited(const Entry& entry) const;
  void ReportReleased();
  absl::Status Irrelevant();

  const wire::HelperRequest& request_;
  GpuObserver& observer_;
  const Suspects suspects_;
  wire::GpuWatch& watch_;
  wire::HelperResponse& response_;
};

}  // namespace allstop::resources
