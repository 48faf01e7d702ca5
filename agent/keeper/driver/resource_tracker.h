#pragma once

#include <list>
#include <memory>
#include <optional>
#include <set>
#include <string>

#include "agent/keeper/containment/process_tree.h"
#include "agent/keeper/driver/async_writer.h"
#include "agent/keeper/driver/helper_processes.h"
#include "agent/keeper/driver/helper_run.h"
#include "agent/keeper/driver/mount_namespaces.h"

namespace allstop::agent {

// A part's resources beside its processes. It knows no kind of them: allstop-helper is run for
// each, again and again, until it has said "gone" at a time when nothing could bring the resource
// back.
class ResourceTracker : public Resource {
 public:
  ResourceTracker(EventLoop& loop, const wire::KeeperSetup& setup, ProcessTree& tree,
                  Strangers& strangers, AsyncWriter& writer);

  // The job's own account and surroundings, for resources that come without.
  const wire::TrackedResources& job() const { return record_; }
  void SetJob(wire::TrackedResources job);
  void SetDirectory(const std::string& directory);

  // Fills in the mount namespace, from the process whose surroundings these are.
  void Locate(wire::ExecContext& surroundings, pid_t pid);

  // For a keeper that replaces a dead one.
  void Load(bool ladder_begun, v1::Receipt& receipt);

  // The command has never got as far as its directory, so the resources were never the part's.
  void Forgo();

  // Takes the place of the ladder once someone has vouched for the part. Nobody can have vouched
  // for what the keeper's own repeats of a hook have started. Returns whether that is over.
  bool EndWhatHooksLeft();

  // For each heartbeat. A driver may go on listing a process that has died before the ladder.
  void NoteProcesses();

  // Adds all or none. One that is already there is no error.
  absl::Status Add(const Repeated<wire::TrackedResource>& holdings, v1::Receipt& receipt);

  // Has a helper publish a caller's claims on containers.
  std::unique_ptr<HelperRun> Publish(const wire::Attachment& attachment,
                                     const wire::Account& account);

  // Unset while one of `holdings` awaits its first look, which may reject it.
  std::optional<absl::Status> Admitted(const Repeated<wire::TrackedResource>& holdings) const;

  // Whether one that has been admitted reaches beyond the node, as its first look may have found.
  bool Reaches(const wire::TrackedResource& holding) const;

  // For each round of events: before the ladder is climbed, and after.
  void Collect(v1::Receipt& receipt);
  void Dispatch();

  bool Ready() override;
  void Signal(const v1::StopPolicy& policy, v1::Receipt& receipt) override;
  void Kill(v1::Receipt& receipt) override;
  bool Check(bool earlier_gone, v1::Receipt& receipt) override;
  bool Concluded() const override;
  void NameSurvivors(v1::Receipt& receipt) override;

 private:
  using Rung = wire::HelperRequest::Rung;

  // In the order of their checks. What hooks have left running is checked after kHooks.
  enum class Stage { kMadeByJob, kHooks, kMadeByHooks, kClaims };

  struct Entry {
    wire::TrackedResource holding;
    Stage stage{};
    bool unclaimed = false;
    // A claim from before a reboot, a resource of a command that never started, or one that an
    // inner part has finished with.
    bool moot = false;
    // Those that one call of Add has brought have the same number.
    int batch = 0;
    // One of its batch has failed its first look. It is dropped once it has been forgone.
    bool rejected = false;
    // A look that has to come before anything else.
    std::optional<Rung> look;
    // As of the last check.
    bool settled = false;
    bool gone = false;
    wire::HelperResponse last;

    std::optional<HelperRun> run;
    // Of the run that is under way, or else of the last.
    Rung run_rung{};
    bool run_settled = false;
    // The kill has ended a run of the grace, which then had no chance to remember what it did.
    bool cut_short = false;
    BootTime next_run;
    absl::Duration pause;
    // For a holding that is watched.
    BootTime next_watch;
    absl::Duration watch_pause;
  };

  static Stage StageOf(const wire::TrackedResource& holding);
  static bool CleansUp(const Entry& entry);
  bool HelpersRun() const;
  bool MayRun(const Entry& entry) const;
  bool CheckLeftovers(bool settled, v1::Receipt& receipt);
  void Furnish(wire::ExecContext& surroundings) const;
  Entry& Insert(wire::TrackedResource holding);
  bool Replace(const wire::TrackedResource& holding, size_t room);
  static void Forgo(Entry& entry);
  void Reject(const Entry& culprit);
  const Entry* FindEntry(const wire::TrackedResource& holding) const;
  void ReleaseMountNamespaces();
  void Describe(v1::Receipt& receipt) const;
  void Save();
  bool RunsAmongJobsMounts(const wire::TrackedResource& holding) const;
  void Start(Entry& entry, Rung rung);
  void Finish(Entry& entry, const absl::StatusOr<wire::HelperResponse>& result,
              v1::Receipt& receipt);

  EventLoop& loop_;
  const wire::KeeperSetup& setup_;
  ProcessTree& tree_;
  Strangers& strangers_;
  AsyncWriter& writer_;
  HelperProcesses helper_processes_;
  MountNamespaces mount_namespaces_;
  // Without its holdings.
  wire::TrackedResources record_;
  // In the order in which they are checked.
  std::list<Entry> entries_;
  int batches_ = 0;
  // Why resources were rejected, by their names.
  std::map<std::string, absl::Status> rejections_;
  // An earlier keeper's record is missing.
  bool incomplete_ = false;

  std::optional<BootTime> survey_until_;
  // Set once the ladder has begun.
  std::optional<Rung> rung_;
  bool services_gone_ = true;
  bool had_grace_ = false;
  v1::StopPolicy policy_;
  std::set<pid_t> pids_;
  // When each of the part's recent processes was last seen.
  std::map<pid_t, BootTime> sightings_;
  BootTime next_sighting_;
  Subscription timer_;
};

}  // namespace allstop::agent
