#include "agent/resources/gpus/observer.h"

#include <algorithm>
#include <utility>

#include "agent/resources/claims/process_walk.h"
#include "agent/resources/claims/suspects.h"
#include "agent/resources/gpu_sources/blind_spots.h"
#include "agent/resources/gpu_watcher/client.h"
#include "common/base/printable.h"
#include "common/os/descendants.h"

namespace allstop::resources {
namespace {

using Entry = wire::GpuWatch::Entry;
using Numbers = google::protobuf::RepeatedField<int32_t>;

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

}  // namespace

bool IsAlive(const wire::GpuWatch::Entry& entry) {
  if (WasHidden(entry)) return IsHidden(entry.pid());
  return entry.pid() != 0 &&
         LiveProcess(entry.pid()) == ProcessId{entry.pid(), entry.start_ticks()};
}

bool SameLine(const wire::GpuWatch::Entry& a, const wire::GpuWatch::Entry& b) {
  return a.uuid() == b.uuid() && a.listed_pid() == b.listed_pid();
}

GpuObserver::GpuObserver(const wire::HelperRequest& request, wire::GpuWatch& watch)
    : request_(request),
      pids_(request.pids().begin(), request.pids().end()),
      start_ticks_(request.start_ticks() != 0 ? request.start_ticks() : watch.origin().ticks()),
      watch_(watch) {
  // A keeper that has replaced another no longer knows the part's dead processes.
  std::set<pid_t> inspected(watch.inspected_pids().begin(), watch.inspected_pids().end());
  for (const pid_t pid : request.handed_over_pids()) inspected.erase(pid);
  watch.mutable_inspected_pids()->Assign(inspected.begin(), inspected.end());
  pids_.merge(inspected);
}

absl::Status GpuObserver::TakeBaseline() {
  ASSIGN_OR_RETURN(gpus_, LookAtGpus(request_.gpu_watcher(), files_));
  RETURN_IF_ERROR(ResolveClaim());
  for (const Entry& entry : CurrentEntries()) {
    if (IsClaimed(entry.uuid(), entry.gpu_uuid())) *watch_.add_baseline() = entry;
  }
  return request_.tracked().resource().gpu_claim().require_idle() ? CheckIdle() : absl::OkStatus();
}

absl::Status GpuObserver::CheckIdle() const {
  for (const Entry& entry : watch_.baseline()) {
    const std::string name = NameOf(entry.pid());
    if (IsUnderOwnPid(entry) || entry.mps_server() || IsDisplayServer(entry.pid())) continue;
    return Refused("gpu", entry.index(), " is not idle: pid ", entry.listed_pid(),
                   name.empty() ? "" : " (" + name + ")", " holds it; see `allstop who`");
  }
  for (const Gpu& gpu : gpus_) {
    if (!IsClaimed(gpu.uuid, gpu.gpu_uuid)) continue;
    RETURN_IF_ERROR(Annotate(CheckSeesAllUsers(gpu), gpu.name() + " may not be idle"));
  }
  return absl::OkStatus();
}

void GpuObserver::NoteOpenedGpus() {
  for (const pid_t pid : pids_) {
    if (const GpuFiles::Look* look = files_.Of(pid)) {
      AddAll(look->minors, *watch_.mutable_opened_minors());
    }
  }
}

absl::Status GpuObserver::AskDriver() {
  // The polite signal waits for the survey, so the survey must not wait for the driver.
  const auto look = request_.rung() == wire::HelperRequest::SURVEY ? GlanceAtGpus : LookAtGpus;
  const absl::StatusOr<std::vector<Gpu>> gpus = look(request_.gpu_watcher(), files_);
  if (gpus.ok()) gpus_ = *gpus;
  current_ = CurrentEntries();
  NoteOpenFiles();
  return gpus.status();
}

absl::Status GpuObserver::FollowEntries() {
  if (!request_.unclaimed() && watch_.claimed().empty()) RETURN_IF_ERROR(ResolveClaim());
  Follow(current_);
  return absl::OkStatus();
}

bool GpuObserver::WasSeen() const {
  return request_.tracked().seen() || !watch_.opened_minors().empty() ||
         std::any_of(watch_.entries().begin(), watch_.entries().end(),
                     [&](const Entry& entry) { return IsUnderOwnPid(entry); });
}

bool GpuObserver::IsClaimed(const std::string& uuid, const std::string& gpu_uuid) const {
  return std::any_of(watch_.claimed().begin(), watch_.claimed().end(), [&](const Entry& device) {
    return device.uuid() == uuid || device.uuid() == gpu_uuid;
  });
}

bool GpuObserver::IsUnderOwnPid(const Entry& entry) const {
  return !entry.foreign() && pids_.contains(entry.pid() != 0 ? entry.pid() : entry.listed_pid());
}

absl::Status GpuObserver::CheckListed(const std::string& uuid, const std::string& gpu_uuid) const {
  const Gpu* gpu = FindGpu(uuid);
  // A MIG device can be destroyed, and its GPU's own lists then speak for it.
  if (gpu == nullptr) gpu = FindGpu(gpu_uuid);
  if (gpu != nullptr) return Annotate(gpu->status, gpu->name());
  for (const Gpu& nameless : gpus_) {
    if (nameless.uuid.empty()) return Annotate(nameless.status, nameless.name());
  }
  return Refused("the driver no longer has ", uuid);
}

bool GpuObserver::IsListedNow(const Entry& entry) const {
  return std::ranges::any_of(current_, [&](const Entry& line) { return SameLine(line, entry); });
}

absl::Status GpuObserver::CheckHasAllOpened() const {
  const auto may_be_any = [](const Gpu& gpu) { return gpu.minor_number < 0; };
  if (!HadOpen(-1) || std::ranges::any_of(gpus_, may_be_any)) return absl::OkStatus();
  return Refused("the driver no longer has a GPU that the job had open");
}

bool GpuObserver::FilesAreKnown() { return all_inspected_ && files_.AreEvidence(); }

bool GpuObserver::MayHaveOpened(int minor_number) {
  return !FilesAreKnown() || HadOpen(minor_number);
}

bool GpuObserver::HadOpen(int minor_number) const {
  const Numbers& opened = watch_.opened_minors();
  if (minor_number >= 0) return Has(opened, minor_number);
  return std::any_of(opened.begin(), opened.end(), [&](int number) {
    return std::none_of(gpus_.begin(), gpus_.end(),
                        [&](const Gpu& gpu) { return gpu.minor_number == number; });
  });
}

PidCounter GpuObserver::Origin() const {
  return {watch_.origin().last_pid(), watch_.origin().forks()};
}

std::vector<pid_t> GpuObserver::HeirsOf(const Entry& entry) {
  if (!request_.settled()) return {};
  return files_.HeirsOf(entry.minor_number(), listed_);
}

bool GpuObserver::HadOpenUnlisted(int minor_number) const {
  return Has(watch_.inherited_minors(), minor_number);
}

absl::Status GpuObserver::ResolveClaim() {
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

const Gpu* GpuObserver::FindGpu(const std::string& uuid) const {
  for (const Gpu& gpu : gpus_) {
    if (gpu.uuid == uuid) return &gpu;
  }
  return nullptr;
}

std::vector<Entry> GpuObserver::CurrentEntries() {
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
      const GpuFiles::Look* look = files_.Behind(gpu, user);
      if (look == nullptr) {
        if (!user.foreign && IsHidden(user.pid)) entry.set_pid(user.pid);
        entry.set_foreign(user.foreign || (files_.Of(user.pid) != nullptr && InPidNamespace()));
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

void GpuObserver::NoteOpenFiles() {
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

// Whether the line's process was born before the part. Unset if there is no telling.
std::optional<bool> GpuObserver::IsOlderThanPart(const Entry& entry) const {
  if (entry.pid() != 0 && !WasHidden(entry)) {
    return start_ticks_ == 0 ? std::nullopt : std::optional(entry.start_ticks() < start_ticks_);
  }
  const std::optional<bool> since = WasHandedOutSince(entry.listed_pid(), Origin());
  if (!since || entry.foreign()) return std::nullopt;
  if (*since) return false;
  // In a PID namespace the number may be the host's. The signs of that are a number that the
  // namespace has not reached, and a process of the part's that had the GPU open unlisted.
  const bool may_be_the_hosts = InPidNamespace() && (entry.listed_pid() > Origin().last_pid ||
                                                     HadOpenUnlisted(entry.minor_number()));
  return may_be_the_hosts ? std::nullopt : std::optional(true);
}

// Brings the entries up to date. Those of the survey are all kept, since `pids` may yet grow.
void GpuObserver::Follow(std::vector<Entry> current) {
  Repeated<Entry> entries;
  for (Entry entry : watch_.entries()) {
    const auto now = std::find_if(current.begin(), current.end(), [&](const Entry& line) {
      // While a line of the part's stays, a new process with its pid does not explain it.
      return !entry.released() && SameLine(line, entry) &&
             (line.pid() == 0 || line.start_ticks() == entry.start_ticks() || IsUnderOwnPid(entry));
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
    // In a PID namespace a dead pid's number is no proof by itself. See the verdict on leaks.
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

}  // namespace allstop::resources
