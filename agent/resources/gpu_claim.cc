// docs/guides/gpus.md gives the rules by which a line of the driver's lists is held against a part.
#include <algorithm>
#include <tuple>

#include "absl/strings/str_join.h"
#include "agent/resources/drive.h"
#include "agent/resources/nvml.h"
#include "agent/resources/open_files.h"
#include "agent/resources/outer_containers.h"
#include "agent/resources/process_walk.h"
#include "agent/resources/stamps.h"
#include "agent/resources/suspects.h"
#include "common/os/descendants.h"
#include "common/os/pid_counter.h"
#include "common/os/system.h"

namespace allstop::resources {
namespace {

using Entry = wire::GpuWatch::Entry;
using Numbers = google::protobuf::RepeatedField<int32_t>;

// Memory of the part's that has no process is given this long to drain, before what is left is
// put down to a stranger who could account for it.
constexpr absl::Duration kDrainTime = absl::Seconds(5);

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

bool Has(const Numbers& numbers, int number) {
  return std::find(numbers.begin(), numbers.end(), number) != numbers.end();
}

void AddAll(const std::set<int>& more, Numbers& numbers) {
  for (const int number : more) {
    if (!Has(numbers, number)) numbers.Add(number);
  }
}

// Its process is, or was, one that /proc hides.
bool WasHidden(const Entry& entry) { return entry.pid() != 0 && entry.start_ticks() == 0; }

bool IsAlive(const Entry& entry) {
  if (WasHidden(entry)) return IsHidden(entry.pid());
  return entry.pid() != 0 &&
         LiveProcess(entry.pid()) == ProcessId{entry.pid(), entry.start_ticks()};
}

bool SameLine(const Entry& a, const Entry& b) {
  return a.uuid() == b.uuid() && a.listed_pid() == b.listed_pid();
}

std::string Show(const std::vector<Entry>& entries) {
  std::vector<std::string> words;
  for (const Entry& entry : entries) {
    if (words.size() == 4) {
      words.push_back(absl::StrCat("and ", entries.size() - 4, " more"));
      break;
    }
    words.push_back(absl::StrCat("pid ", entry.listed_pid(), " on gpu", entry.index()));
  }
  return absl::StrJoin(words, ", ");
}

class GpuCheck {
 public:
  GpuCheck(const wire::HelperRequest& request, wire::GpuWatch& watch,
           wire::HelperResponse& response)
      : request_(request),
        pids_(request.pids().begin(), request.pids().end()),
        start_ticks_(request.start_ticks() != 0 ? request.start_ticks() : watch.origin().ticks()),
        suspects_(request, start_ticks_),
        watch_(watch),
        response_(response) {}

  absl::Status Attach() {
    ASSIGN_OR_RETURN(gpus_, ListGpus());
    RETURN_IF_ERROR(ResolveClaim());
    for (const Entry& entry : CurrentEntries()) {
      if (IsClaimed(entry.uuid(), entry.gpu_uuid())) *watch_.add_baseline() = entry;
    }
    ASSIGN_OR_RETURN(*watch_.mutable_outer_containers(), ListOuterContainers());
    return absl::OkStatus();
  }

  absl::Status Check() {
    // First, since the polite signal does not wait for a driver that is slow to start.
    for (const pid_t pid : pids_) {
      if (const GpuFiles::Look* look = files_.Of(pid)) {
        AddAll(look->minors, *watch_.mutable_opened_minors());
      }
    }
    if (WasSeen()) SayThatItWasSeen();
    const absl::StatusOr<std::vector<Gpu>> gpus = ListGpus();
    if (gpus.ok()) gpus_ = *gpus;
    const std::vector<Entry> current = CurrentEntries();
    NoteOpenFiles();
    if (!gpus.ok()) {
      if (!request_.unclaimed() || WasSeen()) return Failed(gpus.status());
      if (!MeansNoDriver(gpus.status()) && !FilesAreKnown()) {
        RETURN_IF_ERROR(AskTheKernel(gpus.status()));
      }
      return Irrelevant();
    }
    if (!request_.unclaimed() && watch_.claimed().empty()) RETURN_IF_ERROR(ResolveClaim());
    Follow(current);
    WarnOfMps();
    return Judge();
  }

  // Whether any run has found the part listed on a GPU, or with one open.
  bool WasSeen() const {
    return !watch_.opened_minors().empty() ||
           std::any_of(watch_.entries().begin(), watch_.entries().end(),
                       [&](const Entry& entry) { return IsUnderOwnPid(entry); });
  }

 private:
  // The driver may hang this process or crash it, so the keeper is told beforehand. Messages that
  // follow each other are read as one, in which the later fields count.
  void SayThatItWasSeen() const {
    wire::HelperResponse early;
    early.set_seen(true);
    early.set_memory(watch_.SerializeAsString());
    Found(early, v1::Check::UNKNOWN, "NVIDIA's library did not return").IgnoreError();
    std::ignore = early.SerializeToFileDescriptor(STDOUT_FILENO);
  }

  absl::Status ResolveClaim() {
    Repeated<Entry> claimed;
    for (const std::string& id : request_.tracked().resource().gpu_claim().ids()) {
      bool found = false;
      for (const Gpu& gpu : gpus_) {
        const bool whole = !gpu.is_mig() && (id == "all" || id == absl::StrCat(gpu.index));
        if (!whole && id != gpu.uuid) continue;
        if (gpu.only_by_mig) {
          return Refused(gpu.name(), " is split by MIG, and this account may not see all of it; ",
                         "claim a MIG device by its UUID");
        }
        RETURN_IF_ERROR(Annotate(gpu.status, gpu.name()));
        Entry& device = *claimed.Add();
        device.set_uuid(gpu.uuid);
        device.set_gpu_uuid(gpu.gpu_uuid);
        found = true;
      }
      if (!found) return Refused("the driver has no GPU ", Quote(id), "; see `nvidia-smi -L`");
    }
    *watch_.mutable_claimed() = claimed;
    return absl::OkStatus();
  }

  bool IsClaimed(const std::string& uuid, const std::string& gpu_uuid) const {
    return std::any_of(watch_.claimed().begin(), watch_.claimed().end(), [&](const Entry& device) {
      return device.uuid() == uuid || device.uuid() == gpu_uuid;
    });
  }

  const Gpu* FindGpu(const std::string& uuid) const {
    for (const Gpu& gpu : gpus_) {
      if (gpu.uuid == uuid) return &gpu;
    }
    return nullptr;
  }

  // Whether all who use the device are in this run's lists.
  absl::Status CheckListed(const std::string& uuid, const std::string& gpu_uuid) const {
    const Gpu* gpu = FindGpu(uuid);
    // A MIG device can be destroyed, and its GPU's own lists then speak for it.
    if (gpu == nullptr) gpu = FindGpu(gpu_uuid);
    if (gpu != nullptr) return Annotate(gpu->status, gpu->name());
    for (const Gpu& nameless : gpus_) {
      if (nameless.uuid.empty()) return Annotate(nameless.status, nameless.name());
    }
    return Refused("the driver no longer has ", uuid);
  }

  std::vector<Entry> CurrentEntries() {
    std::vector<Entry> entries;
    for (const Gpu& gpu : gpus_) {
      for (const GpuUser& user : gpu.users) {
        Entry& entry = entries.emplace_back();
        entry.set_uuid(gpu.uuid);
        entry.set_gpu_uuid(gpu.gpu_uuid);
        entry.set_index(gpu.index);
        entry.set_minor_number(gpu.minor_number);
        entry.set_listed_pid(user.pid);
        if (user.bytes) entry.set_bytes(*user.bytes);
        entry.set_mps_client(user.mps_client);
        const GpuFiles::Look* look = files_.Behind(user.pid);
        if (look == nullptr) {
          if (IsHidden(user.pid)) entry.set_pid(user.pid);
          entry.set_foreign(files_.Of(user.pid) != nullptr && InPidNamespace());
          continue;
        }
        entry.set_pid(look->process.pid);
        entry.set_start_ticks(look->process.start_ticks);
        entry.set_mps_server(NameOf(entry.pid()) == kMpsServerName);
        listed_.insert(entry.pid());
      }
    }
    return entries;
  }

  void NoteOpenFiles() {
    std::set<pid_t> inspected(watch_.inspected_pids().begin(), watch_.inspected_pids().end());
    for (const pid_t pid : pids_) {
      const GpuFiles::Look* look = files_.Of(pid);
      if (look == nullptr || !look->inspected) continue;
      // Only at first sight: every worker becomes an heir when the ladder ends its parent.
      if (inspected.insert(pid).second && files_.IsHeir(pid, listed_)) {
        AddAll(look->minors, *watch_.mutable_inherited_minors());
      }
    }
    watch_.mutable_inspected_pids()->Assign(inspected.begin(), inspected.end());
    all_inspected_ = !pids_.empty() &&
                     std::includes(inspected.begin(), inspected.end(), pids_.begin(), pids_.end());
  }

  // Whether `opened_minors` has every GPU that the part has had open since the ladder began.
  bool FilesAreKnown() { return all_inspected_ && files_.AreEvidence(); }

  bool MayHaveOpened(int minor_number) { return !FilesAreKnown() || HadOpen(minor_number); }

  // A GPU that does not give its minor number may be any that no other has.
  bool HadOpen(int minor_number) const {
    const Numbers& opened = watch_.opened_minors();
    if (minor_number >= 0) return Has(opened, minor_number);
    return std::any_of(opened.begin(), opened.end(), [&](int number) {
      return std::none_of(gpus_.begin(), gpus_.end(),
                          [&](const Gpu& gpu) { return gpu.minor_number == number; });
    });
  }

  bool IsUnderOwnPid(const Entry& entry) const {
    return !entry.foreign() && pids_.contains(entry.pid() != 0 ? entry.pid() : entry.listed_pid());
  }

  PidCounter Origin() const { return {watch_.origin().last_pid(), watch_.origin().forks()}; }

  // Whether the line's process was born before the part. Unset if there is no telling.
  std::optional<bool> IsOlderThanPart(const Entry& entry) const {
    if (entry.pid() != 0 && !WasHidden(entry)) {
      return start_ticks_ == 0 ? std::nullopt : std::optional(entry.start_ticks() < start_ticks_);
    }
    const std::optional<bool> since = WasHandedOutSince(entry.listed_pid(), Origin());
    if (!since || entry.foreign()) return std::nullopt;
    if (*since) return false;
    // In a PID namespace the number may be the host's. The signs of that are a number that the
    // namespace has not reached, and a process of the part's that had the GPU open unlisted.
    const bool may_be_the_hosts =
        InPidNamespace() && (entry.listed_pid() > Origin().last_pid ||
                             Has(watch_.inherited_minors(), entry.minor_number()));
    return may_be_the_hosts ? std::nullopt : std::optional(true);
  }

  // Brings the entries up to date. Those of the survey are all kept, since `pids` may yet grow.
  void Follow(std::vector<Entry> current) {
    Repeated<Entry> entries;
    for (Entry entry : watch_.entries()) {
      const auto now = std::find_if(current.begin(), current.end(), [&](const Entry& line) {
        // While a line of the part's stays, a new process with its pid does not explain it.
        return !entry.released() && SameLine(line, entry) &&
               (line.pid() == 0 || line.start_ticks() == entry.start_ticks() ||
                IsUnderOwnPid(entry));
      });
      if (now != current.end()) {
        current.erase(now);
      } else if (CheckListed(entry.uuid(), entry.gpu_uuid()).ok()) {
        entry.set_released(true);
      }
      if (!entry.released() || entry.surveyed() || IsUnderOwnPid(entry)) *entries.Add() = entry;
    }
    for (Entry& entry : current) {
      entry.set_surveyed(!watch_.looked());
      if (const std::optional<bool> older = IsOlderThanPart(entry)) entry.set_older(*older);
      // In a PID namespace a dead pid's number is no proof by itself. See IsAStrangersLeak.
      // A hidden process may be the part's without being among its pids.
      const bool surveying = request_.rung() == wire::HelperRequest::SURVEY;
      entry.set_accounted_for(entry.pid() == 0 ? entry.older() && !InPidNamespace()
                                               : entry.older() || (surveying && !WasHidden(entry)));
      *entries.Add() = entry;
    }
    for (Entry& entry : entries) {
      if (request_.settled() && IsAlive(entry)) entry.set_accounted_for(true);
    }
    *watch_.mutable_entries() = std::move(entries);
    watch_.set_looked(true);
  }

  Owner OwnerOf(const Entry& entry) {
    const bool alive = IsAlive(entry);
    // A newcomer that outlives the part's processes has only taken over one of their pids.
    if (IsUnderOwnPid(entry) && !(alive && request_.settled() && !entry.surveyed())) {
      return Owner::kPart;
    }
    // The first client makes the control daemon start it, and it stays for later ones.
    if (entry.mps_server()) return Owner::kStranger;
    if (IsClaimed(entry.uuid(), entry.gpu_uuid())) {
      const bool earlier =
          std::any_of(watch_.baseline().begin(), watch_.baseline().end(), [&](const Entry& old) {
            return SameLine(old, entry) &&
                   (entry.pid() == 0 || entry.start_ticks() == old.start_ticks());
          });
      return earlier ? Owner::kStranger : Owner::kLatecomer;
    }
    if (!request_.unclaimed() || alive || entry.accounted_for()) return Owner::kStranger;
    if (Has(watch_.inherited_minors(), entry.minor_number())) return Owner::kLikelyPart;
    return MayHaveOpened(entry.minor_number()) ? Owner::kUnknown : Owner::kStranger;
  }

  void WarnOfMps() {
    if (watch_.warned_of_mps()) return;
    for (const Entry& own : watch_.entries()) {
      if (!own.mps_client() || !IsUnderOwnPid(own)) continue;
      for (const Entry& other : watch_.entries()) {
        if (!other.mps_client() || other.uuid() != own.uuid() || IsUnderOwnPid(other)) continue;
        watch_.set_warned_of_mps(true);
        return response_.add_warnings(absl::StrCat(
            "the job shared gpu", own.index(), " with other MPS clients, such as pid ",
            other.listed_pid(), ", which may fail if the job was ended with GPU work in flight"));
      }
    }
  }

  // For an error of the driver's that nothing else can make up for.
  absl::Status Failed(const absl::Status& error) {
    response_.mutable_check()->set_permanent(
        request_.settled() && (absl::IsUnimplemented(error) || absl::IsPermissionDenied(error)));
    return error;
  }

  // Those with a GPU open whose minor number is not in `but`. Fails if one may have been missed.
  absl::StatusOr<std::vector<ProcessId>> SuspectsOnGpus(const std::set<int>& but) const {
    ASSIGN_OR_RETURN(const FileHolders holders,
                     FindGpuHolders(but, [&](pid_t pid) { return suspects_.Include(pid); }));
    RETURN_IF_ERROR(CheckComplete(holders));
    RETURN_IF_ERROR(suspects_.CheckNoneIsHidden(
        [&](pid_t pid) { return !WasHandedOutSince(pid, Origin()).value_or(true); }));
    return holders.found;
  }

  // For GPUs on which the part was never seen, and about which the driver gave `error`. The driver
  // frees memory when the last descriptor closes, so the part has none there once its processes are
  // gone and no process that may be its work has such a GPU open.
  absl::Status AskTheKernel(const absl::Status& error) {
    if (!request_.settled() || start_ticks_ == 0 || !files_.AreEvidence()) return Failed(error);
    std::set<int> answered;
    for (const Gpu& gpu : gpus_) answered.insert(gpu.minor_number);
    for (const Gpu& gpu : gpus_) {
      if (!gpu.status.ok() && !gpu.only_by_mig) answered.erase(gpu.minor_number);
    }
    const absl::StatusOr<std::vector<ProcessId>> holders = SuspectsOnGpus(answered);
    absl::Status doubt = holders.status();
    if (holders.ok() && !holders->empty()) {
      const pid_t pid = holders->front().pid;
      doubt = Refused("pid ", pid, " (", NameOf(pid), ") has a GPU open, and may be the job's");
    }
    return doubt.ok() ? doubt : Refused(error.message(), "; ", doubt.message());
  }

  // Fails if a GPU that matters to the part has not answered in full.
  absl::Status CheckAllListed() {
    absl::Status status;
    for (const Entry& device : watch_.claimed()) {
      status.Update(CheckListed(device.uuid(), device.gpu_uuid()));
    }
    for (const Entry& entry : watch_.entries()) {
      if (!entry.released() && OwnerOf(entry) != Owner::kStranger) {
        status.Update(CheckListed(entry.uuid(), entry.gpu_uuid()));
      }
    }
    absl::Status elsewhere;
    for (const Gpu& gpu : gpus_) {
      const absl::Status error = Annotate(gpu.status, gpu.name());
      if (!request_.unclaimed()) {
        if (IsClaimed(gpu.uuid, gpu.gpu_uuid)) status.Update(error);
      } else if (!gpu.only_by_mig && MayHaveOpened(gpu.minor_number)) {
        (HadOpen(gpu.minor_number) ? status : elsewhere).Update(error);
      }
    }
    if (!status.ok()) return Failed(status);
    return elsewhere.ok() ? elsewhere : AskTheKernel(elsewhere);
  }

  // For a line without a process that has outlasted the drain time. No process that may be the
  // part's work may have its GPU open unlisted. Then it is a stranger's if its pid is older than
  // the part, or if there are enough strangers with the GPU open to keep all such lines listed.
  bool IsAStrangersLeak(const Entry& entry) {
    const bool younger = entry.has_older() && !entry.older();
    // The children that one process has left behind share its session, and keep one line.
    std::set<pid_t> sessions;
    for (const pid_t heir : HeirsOf(entry)) {
      const std::optional<ProcessStat> stat = ReadProcessStat(heir);
      if (!stat || suspects_.Include(heir)) return false;
      // An heir is younger than the process that it has the files from.
      if (!younger || stat->start_ticks >= start_ticks_) sessions.insert(stat->session);
    }
    const auto lines =
        std::count_if(watch_.entries().begin(), watch_.entries().end(), [&](const Entry& other) {
          return !other.released() && other.gpu_uuid() == entry.gpu_uuid() && !IsAlive(other);
        });
    return entry.older() || std::ssize(sessions) >= lines;
  }

  absl::Status Judge() {
    std::vector<Entry> held;
    std::vector<Entry> ownerless;
    for (const Entry& entry : watch_.entries()) {
      if (entry.released()) continue;
      const Owner owner = OwnerOf(entry);
      if (owner == Owner::kPart || owner == Owner::kLatecomer) held.push_back(entry);
      if (owner == Owner::kLikelyPart || owner == Owner::kUnknown) ownerless.push_back(entry);
    }
    if (!held.empty()) return Alive(held);
    RETURN_IF_ERROR(CheckAllListed());
    if (!ownerless.empty() && HasHadTimeToDrain() && SuspectsOnGpus({}).ok()) {
      std::erase_if(ownerless, [&](const Entry& entry) { return IsAStrangersLeak(entry); });
    }
    if (!ownerless.empty()) {
      return Refused("the driver lists ", Show(ownerless), ", dead or of another PID namespace, ",
                     HadOpen(ownerless[0].minor_number()) ? "and the job had that GPU open"
                                                          : "which may have been the job's",
                     "; see `allstop who`");
    }
    if (!request_.unclaimed() && request_.settled()) {
      RETURN_IF_ERROR(
          CheckNoOuterContainerIsNew(watch_.outer_containers(), *response_.mutable_check()));
    }
    ReportReleased();
    if (!request_.unclaimed()) {
      return Found(response_, v1::Check::GONE,
                   watch_.baseline().empty()
                       ? "the driver lists no process"
                       : "the driver lists no process that came with the job");
    }
    if (response_.gpu_memory_released().empty() && watch_.opened_minors().empty()) {
      return Irrelevant();
    }
    return Found(response_, v1::Check::GONE,
                 "the driver lists no process that is known to be the job's");
  }

  // Empty until the part's own processes are gone.
  std::vector<pid_t> HeirsOf(const Entry& entry) {
    if (!request_.settled()) return {};
    return files_.HeirsOf(entry.minor_number(), listed_);
  }

  bool HasHadTimeToDrain() {
    if (!request_.settled()) return false;
    if (!watch_.has_settled_at()) watch_.set_settled_at(Stamp());
    return Since(watch_.settled_at()) >= kDrainTime;
  }

  absl::Status Alive(const std::vector<Entry>& held) {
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
      const std::vector<pid_t> heirs = has_hint ? std::vector<pid_t>() : HeirsOf(entry);
      if (heirs.empty()) continue;
      absl::StrAppend(&detail, "; pid ", heirs[0], " (", NameOf(heirs[0]), ") has gpu",
                      entry.index(), " open, and may have inherited it");
      has_hint = true;
    }
    return Found(response_, v1::Check::ALIVE, detail);
  }

  void ReportReleased() {
    std::map<std::pair<int, std::string>, std::optional<int64_t>> sums;
    for (const Entry& entry : watch_.entries()) {
      if (!entry.released()) continue;
      const Owner owner = OwnerOf(entry);
      // A latecomer that had a process of its own was somebody else's.
      if (owner != Owner::kPart && owner != Owner::kLikelyPart &&
          (owner != Owner::kLatecomer || entry.pid() != 0)) {
        continue;
      }
      std::optional<int64_t>& sum =
          sums.try_emplace({entry.index(), entry.uuid()}, 0).first->second;
      sum = sum && entry.has_bytes() ? std::optional(*sum + entry.bytes()) : std::nullopt;
    }
    for (const auto& [gpu, bytes] : sums) {
      v1::GpuMemory& memory = *response_.add_gpu_memory_released();
      memory.set_index(gpu.first);
      memory.set_uuid(gpu.second);
      if (bytes) memory.set_bytes(*bytes);
    }
  }

  absl::Status Irrelevant() {
    response_.set_irrelevant(true);
    return Found(response_, v1::Check::GONE, "the job had no GPU");
  }

  const wire::HelperRequest& request_;
  const std::set<pid_t> pids_;
  // No later than the part's start. Zero if that is not known.
  const uint64_t start_ticks_;
  const Suspects suspects_;
  wire::GpuWatch& watch_;
  wire::HelperResponse& response_;
  GpuFiles files_;
  std::vector<Gpu> gpus_;
  // The live processes behind this run's lists.
  std::set<pid_t> listed_;
  bool all_inspected_ = false;
};

}  // namespace

absl::Status DriveGpuClaim(const wire::HelperRequest& request, wire::HelperResponse& response) {
  wire::GpuWatch watch;
  if (!watch.ParseFromString(response.memory())) {
    response.mutable_check()->set_permanent(true);
    return Refused("the claim's record is damaged");
  }
  GpuCheck check(request, watch, response);
  absl::Status status =
      request.rung() == wire::HelperRequest::ATTACH ? check.Attach() : check.Check();
  response.set_seen(check.WasSeen());
  response.set_memory(watch.SerializeAsString());
  return status;
}

}  // namespace allstop::resources
