#include "agent/resources/gpus/verdict.h"

#include <algorithm>
#include <map>
#include <optional>
#include <string>
#include <utility>

#include "absl/strings/str_join.h"
#include "agent/resources/claims/live_jobs.h"
#include "agent/resources/claims/outer_containers.h"
#include "agent/resources/claims/process_walk.h"
#include "agent/resources/gpu_sources/blind_spots.h"
#include "agent/resources/gpu_sources/kernel_accounts.h"
#include "agent/resources/shared/driver.h"
#include "agent/resources/shared/stamps.h"
#include "common/model/policy.h"
#include "common/os/pid_counter.h"

namespace allstop::resources {
namespace {

// Memory of the part's that has no process is given this long to drain, before what is left is
// put down to a stranger who could account for it.
constexpr absl::Duration kDrainTime = absl::Seconds(5);

std::string Show(const std::vector<wire::GpuWatch::Entry>& entries) {
  std::vector<std::string> words;
  for (const wire::GpuWatch::Entry& entry : entries) {
    if (words.size() == 4) {
      words.push_back(absl::StrCat("and ", entries.size() - 4, " more"));
      break;
    }
    words.push_back(absl::StrCat("pid ", entry.listed_pid(), " on gpu", entry.index()));
  }
  return absl::StrJoin(words, ", ");
}

bool IsOwnerless(const wire::GpuWatch::Entry& line) { return !line.released() && !IsAlive(line); }

absl::Status HasAGpuOpen(pid_t pid) {
  return Refused("pid ", pid, " (", NameOf(pid), ") has a GPU open, and may be the job's");
}

}  // namespace

absl::Status GpuVerdict::Judge() {
  std::vector<Entry> held;
  std::vector<Entry> ownerless;
  for (const Entry& entry : watch_.entries()) {
    if (entry.released()) continue;
    const Owner owner = OwnerOf(entry);
    // A line is also kept while its GPU fails to answer, which shows nothing to be alive.
    if ((owner == Owner::kPart || owner == Owner::kLatecomer) && observer_.IsListedNow(entry)) {
      held.push_back(entry);
    }
    if (owner == Owner::kLikelyPart || owner == Owner::kUnknown) ownerless.push_back(entry);
  }
  if (!held.empty()) return Alive(held);
  RETURN_IF_ERROR(CheckAllListed());
  if (!ownerless.empty() && HasHadTimeToDrain() && SuspectsOnGpus({}).ok()) {
    std::erase_if(ownerless, [&](const Entry& entry) { return IsAStrangersLeak(entry); });
  }
  if (!ownerless.empty()) {
    const auto is_unknown = [this](const Entry& entry) {
      return OwnerOf(entry) == Owner::kUnknown || WasSeenOutside(entry);
    };
    response_.mutable_check()->set_stranger(std::ranges::all_of(ownerless, is_unknown));
    return Refused("the driver lists ", Show(ownerless), ", dead or of another PID namespace, ",
                   observer_.HadOpen(ownerless[0].minor_number()) ? "and the job had that GPU open"
                                                                  : "which may have been the job's",
                   "; see `allstop who`");
  }
  if (!request_.unclaimed() && request_.settled()) {
    RETURN_IF_ERROR(
        CheckNoOuterContainerIsNew(watch_.outer_containers(), *response_.mutable_check()));
    RETURN_IF_ERROR(AboutStrangers(CheckNoClientIsHidden()));
  }
  ReportReleased();
  if (!request_.unclaimed()) {
    return Found(response_, v1::Check::GONE,
                 watch_.baseline().empty() ? "the driver lists no process"
                                           : "the driver lists no process that came with the job");
  }
  if (response_.gpu_memory_released().empty() && watch_.opened_minors().empty()) {
    return Irrelevant();
  }
  return Found(response_, v1::Check::GONE,
               "the driver lists no process that is known to be the job's");
}

absl::Status GpuVerdict::JudgeWithoutDriver(const absl::Status& error) {
  if (!request_.unclaimed()) return Failed(error);
  // Where the driver's library is out of reach, only the kernel will ever answer.
  const bool never_listed = absl::IsUnavailable(error) && watch_.entries().empty();
  if (observer_.WasSeen() && !never_listed) return Failed(error);
  if (observer_.WasSeen() || (!MeansNoDriver(error) && !observer_.FilesAreKnown())) {
    RETURN_IF_ERROR(AskTheKernel(error));
  }
  return Irrelevant();
}

absl::Status GpuVerdict::CheckNoSuspectIsUnlisted(const absl::Status& error) {
  RETURN_IF_ERROR(CheckNoClientIsHidden());
  absl::Status failure = MeansNoDriver(error) ? absl::OkStatus() : error;
  for (const Gpu& gpu : observer_.gpus()) {
    if (!gpu.only_by_mig) failure.Update(Annotate(gpu.status, gpu.name()));
  }
  if (!KernelCanTell()) return failure;
  if (error.ok()) failure.Update(CheckAllAreShown(observer_.gpus(), agent::CountGpus()));
  if (!failure.ok()) RETURN_IF_ERROR(AskTheKernel(failure));
  RETURN_IF_ERROR(CheckNoSuspectHasAForeignPid());
  const auto is_new_and_foreign = [this](const Entry& line) {
    return IsOwnerless(line) && InPidNamespace() && !WasListedEarlier(line.listed_pid());
  };
  const bool names_all = failure.ok() && std::ranges::none_of(watch_.entries(), is_new_and_foreign);
  return names_all ? absl::OkStatus() : CheckNoOlderProcessHasCome();
}

bool GpuVerdict::WasListedEarlier(pid_t pid) const {
  return std::ranges::count(watch_.earlier().pids(), pid) > 0;
}

// Without a listing from before the part, nothing tells who has come to a GPU since.
absl::Status GpuVerdict::CheckNoOlderProcessHasCome() const {
  if (!watch_.has_earlier()) return absl::OkStatus();
  const auto may_have_come = [this](pid_t pid) {
    return !WasListedEarlier(pid) && std::ranges::count(watch_.entries(), pid, &Entry::pid) == 0 &&
           !IsSystemService(pid) && !IsAllowedStray(request_.strays().allowed(), NameOf(pid)) &&
           suspects_.IncludeAtAnyAge(pid);
  };
  ASSIGN_OR_RETURN(const FileHolders holders, FindGpuHolders({}, may_have_come));
  return holders.found.empty() ? absl::OkStatus() : HasAGpuOpen(holders.found[0].pid);
}

// In a PID namespace, older drivers list a process under the host's number for it. Only its open
// files then tie it to such a line.
absl::Status GpuVerdict::CheckNoSuspectHasAForeignPid() const {
  if (!InPidNamespace() || std::ranges::none_of(watch_.entries(), IsOwnerless)) {
    return absl::OkStatus();
  }
  ASSIGN_OR_RETURN(const std::vector<ProcessId> holders, SuspectsOnGpus({}));
  for (const ProcessId& holder : holders) {
    if (std::ranges::count(watch_.entries(), holder.pid, &Entry::pid) > 0 ||
        IsAllowedStray(request_.strays().allowed(), NameOf(holder.pid))) {
      continue;
    }
    return HasAGpuOpen(holder.pid);
  }
  return absl::OkStatus();
}

GpuVerdict::Owner GpuVerdict::OwnerOf(const Entry& entry) {
  const bool alive = IsAlive(entry);
  // A live newcomer may only have taken over a pid. If it is the part's, another check says so.
  if (observer_.IsUnderOwnPid(entry) && (!alive || entry.surveyed())) return Owner::kPart;
  // The first client makes the control daemon start it, and it stays for later ones.
  if (entry.mps_server()) return Owner::kStranger;
  if (observer_.IsClaimed(entry.uuid(), entry.gpu_uuid())) {
    const bool earlier =
        std::any_of(watch_.baseline().begin(), watch_.baseline().end(), [&](const Entry& old) {
          return SameLine(old, entry) &&
                 (entry.pid() == 0 || entry.start_ticks() == old.start_ticks());
        });
    return earlier ? Owner::kStranger : Owner::kLatecomer;
  }
  if (!request_.unclaimed() || alive || entry.accounted_for()) return Owner::kStranger;
  if (observer_.HadOpenUnlisted(entry.minor_number())) return Owner::kLikelyPart;
  return observer_.MayHaveOpened(entry.minor_number()) ? Owner::kUnknown : Owner::kStranger;
}

// For an error of the driver's that nothing else can make up for.
absl::Status GpuVerdict::Failed(const absl::Status& error) {
  response_.mutable_check()->set_permanent(
      request_.settled() && (absl::IsUnimplemented(error) || absl::IsPermissionDenied(error)));
  return error;
}

// Those with a GPU open whose minor number is not in `but`. Fails if one may have been missed.
absl::StatusOr<std::vector<ProcessId>> GpuVerdict::SuspectsOnGpus(const std::set<int>& but) const {
  ASSIGN_OR_RETURN(const FileHolders holders,
                   FindGpuHolders(but, [&](pid_t pid) { return suspects_.Include(pid); }));
  RETURN_IF_ERROR(CheckComplete(holders));
  RETURN_IF_ERROR(suspects_.CheckNoneIsHidden(
      [&](pid_t pid) { return !WasHandedOutSince(pid, observer_.Origin()).value_or(true); }));
  return holders.found;
}

bool GpuVerdict::KernelCanTell() {
  return request_.settled() && observer_.start_ticks() != 0 && observer_.files().AreEvidence();
}

// For GPUs on which the part was never seen, and about which the driver gave `error`. The driver
// frees memory when the last descriptor closes, so the part has none there once its processes are
// gone and no process that may be its work has such a GPU open.
absl::Status GpuVerdict::AskTheKernel(const absl::Status& error) {
  if (!KernelCanTell()) return Failed(error);
  std::set<int> answered;
  for (const Gpu& gpu : observer_.gpus()) answered.insert(gpu.minor_number);
  for (const Gpu& gpu : observer_.gpus()) {
    if (!gpu.status.ok() && gpu.source != Gpu::Source::kNvml) return Failed(error);
    if (!gpu.status.ok() && !gpu.only_by_mig) answered.erase(gpu.minor_number);
  }
  const absl::StatusOr<std::vector<ProcessId>> holders = SuspectsOnGpus(answered);
  absl::Status doubt = holders.status();
  pid_t pid = holders.ok() && !holders->empty() ? holders->front().pid : 0;
  // A failure of NVIDIA's driver leaves other makers' GPUs unlisted too.
  for (const Gpu& gpu : observer_.gpus().empty() ? ListKernelGpus(0) : std::vector<Gpu>()) {
    for (const GpuUser& user : gpu.users) pid = suspects_.Include(user.pid) ? user.pid : pid;
  }
  if (pid != 0) doubt = HasAGpuOpen(pid);
  return doubt.ok() ? doubt : Refused(error.message(), "; ", doubt.message());
}

// Fails if a GPU that matters to the part has not answered in full.
absl::Status GpuVerdict::CheckAllListed() {
  absl::Status status;
  for (const Entry& device : watch_.claimed()) {
    status.Update(observer_.CheckListed(device.uuid(), device.gpu_uuid()));
  }
  for (const Entry& entry : watch_.entries()) {
    if (!entry.released() && OwnerOf(entry) != Owner::kStranger) {
      status.Update(observer_.CheckListed(entry.uuid(), entry.gpu_uuid()));
    }
  }
  absl::Status elsewhere;
  for (const Gpu& gpu : observer_.gpus()) {
    const absl::Status error = Annotate(gpu.status, gpu.name());
    if (!request_.unclaimed()) {
      if (observer_.IsClaimed(gpu.uuid, gpu.gpu_uuid)) status.Update(error);
    } else if (!gpu.only_by_mig && observer_.MayHaveOpened(gpu.minor_number)) {
      (observer_.HadOpen(gpu.minor_number) ? status : elsewhere).Update(error);
    }
  }
  if (request_.unclaimed()) status.Update(observer_.CheckHasAllOpened());
  if (!status.ok()) return Failed(status);
  return elsewhere.ok() ? elsewhere : AboutStrangers(AskTheKernel(elsewhere));
}

// Whether the watcher saw the line's process alive, and not in the part.
bool GpuVerdict::WasSeenOutside(const Entry& entry) const {
  const auto gpu = std::ranges::find(observer_.gpus(), entry.uuid(), &Gpu::uuid);
  if (gpu == observer_.gpus().end()) return false;
  const auto user = std::ranges::find(gpu->users, entry.listed_pid(), &GpuUser::pid);
  return user != gpu->users.end() && user->arrival.has_process() &&
         !LiveJobs(request_).IsOwn(user->arrival.process());
}

// For a doubt that does not concern what the part was seen to hold, and so closes no node.
absl::Status GpuVerdict::AboutStrangers(absl::Status doubt) {
  if (!doubt.ok()) response_.mutable_check()->set_stranger(true);
  return doubt;
}

// Where a driver keeps no list, a process that may not be inspected can be on its GPU unseen. A
// desktop starts private processes all the time, so without a claim only containers are doubted.
absl::Status GpuVerdict::CheckNoClientIsHidden() const {
  const bool unclaimed = request_.unclaimed();
  const bool unlisted = std::ranges::any_of(observer_.gpus(), [&](const Gpu& gpu) {
    return (unclaimed || observer_.IsClaimed(gpu.uuid, gpu.gpu_uuid)) && !HasDriversList(gpu);
  });
  if (!unlisted || MayInspectAll()) return absl::OkStatus();
  if (!unclaimed) return SuspectsOnGpus({}).status();
  if (request_.strays().containers_handed_over()) return absl::OkStatus();
  const auto matters = [&](pid_t pid) {
    return !ContainerOf(pid).empty() && suspects_.Include(pid);
  };
  ASSIGN_OR_RETURN(const FileHolders holders, FindGpuHolders({}, matters));
  return CheckComplete(holders);
}

// For a line without a process that has outlasted the drain time. No process that may be the
// part's work may have its GPU open unlisted. Then it is a stranger's if its pid is older than
// the part, or if there are enough strangers with the GPU open to keep all such lines listed.
bool GpuVerdict::IsAStrangersLeak(const Entry& entry) {
  const bool younger = entry.has_older() && !entry.older();
  // The children that one process has left behind share its session, and keep one line.
  std::set<pid_t> sessions;
  for (const pid_t heir : observer_.HeirsOf(entry)) {
    const std::optional<ProcessStat> stat = ReadProcessStat(heir);
    if (!stat || suspects_.Include(heir)) return false;
    // An heir is younger than the process that it has the files from.
    if (!younger || stat->start_ticks >= observer_.start_ticks()) sessions.insert(stat->session);
  }
  const auto lines =
      std::count_if(watch_.entries().begin(), watch_.entries().end(), [&](const Entry& other) {
        return !other.released() && other.gpu_uuid() == entry.gpu_uuid() && !IsAlive(other);
      });
  return entry.older() || std::ssize(sessions) >= lines;
}

bool GpuVerdict::HasHadTimeToDrain() {
  if (!request_.settled()) return false;
  if (!watch_.has_settled_at()) watch_.set_settled_at(Stamp());
  return Since(watch_.settled_at()) >= kDrainTime;
}

absl::Status GpuVerdict::Alive(const std::vector<Entry>& held) {
  std::string detail = "the driver lists " + Show(held);
  // What nothing ties to the part gets no node powered off. The check that needs no claim still
  // weighs the lines that have no process.
  const auto is_a_strangers = [this](const Entry& entry) {
    return OwnerOf(entry) == Owner::kLatecomer;
  };
  response_.mutable_check()->set_stranger(std::ranges::all_of(held, is_a_strangers));
  bool has_hint = false;
  for (const Entry& entry : held) {
    if (response_.survivors_size() == kMostSurvivors) break;
    const bool alive = IsAlive(entry);
    v1::Process& survivor = *response_.add_survivors();
    survivor = Survivor(alive ? entry.pid() : 0, absl::StrCat("gpu:", entry.index()));
    if (alive) continue;
    survivor.set_pid(entry.listed_pid());
    const std::vector<pid_t> heirs = has_hint ? std::vector<pid_t>() : observer_.HeirsOf(entry);
    if (heirs.empty()) continue;
    absl::StrAppend(&detail, "; pid ", heirs[0], " (", NameOf(heirs[0]), ") has gpu", entry.index(),
                    " open, and may have inherited it");
    has_hint = true;
  }
  return Found(response_, v1::Check::ALIVE, detail);
}

// The kernel's accounts pass a dying process's memory on to a forked child, as a new line.
bool GpuVerdict::IsInherited(const Entry& entry) const {
  const auto gpu = std::ranges::find(observer_.gpus(), entry.uuid(), &Gpu::uuid);
  if (entry.surveyed() || gpu == observer_.gpus().end() || gpu->source != Gpu::Source::kKernel) {
    return false;
  }
  return std::any_of(watch_.entries().begin(), watch_.entries().end(), [&](const Entry& other) {
    return other.surveyed() && other.uuid() == entry.uuid() && observer_.IsUnderOwnPid(other);
  });
}

void GpuVerdict::ReportReleased() {
  std::map<std::pair<int, std::string>, std::optional<int64_t>> sums;
  for (const Entry& entry : watch_.entries()) {
    if (!entry.released() || IsInherited(entry)) continue;
    const Owner owner = OwnerOf(entry);
    // A latecomer that had a process of its own was somebody else's.
    if (owner != Owner::kPart && owner != Owner::kLikelyPart &&
        (owner != Owner::kLatecomer || entry.pid() != 0)) {
      continue;
    }
    std::optional<int64_t>& sum = sums.try_emplace({entry.index(), entry.uuid()}, 0).first->second;
    sum = sum && entry.has_bytes() ? std::optional(*sum + entry.bytes()) : std::nullopt;
  }
  for (const auto& [gpu, bytes] : sums) {
    v1::GpuMemory& memory = *response_.add_gpu_memory_released();
    memory.set_index(gpu.first);
    memory.set_uuid(gpu.second);
    if (bytes) memory.set_bytes(*bytes);
  }
}

absl::Status GpuVerdict::Irrelevant() {
  response_.set_irrelevant(true);
  return Found(response_, v1::Check::GONE, "the job had no GPU");
}

}  // namespace allstop::resources
