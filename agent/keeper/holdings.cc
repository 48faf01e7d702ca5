#include "agent/keeper/holdings.h"

#include <dlfcn.h>

#include "agent/resources/gpu_origin.h"
#include "common/base/find.h"
#include "common/jobs/outcome.h"
#include "common/jobs/resources.h"
#include "common/os/files.h"
#include "common/os/system.h"
#include "common/part/door.h"
#include "common/part/files.h"
#include "common/text/printable.h"

namespace allstop::agent {
namespace {

using Request = wire::HelperRequest;

constexpr absl::Duration kRunTimeout = absl::Seconds(30);
// Shorter than the agent's patience with a keeper that is late to kill.
constexpr absl::Duration kSurveyPatience = absl::Milliseconds(500);
constexpr absl::Duration kShortestPause = absl::Milliseconds(100);
constexpr absl::Duration kLongestPause = absl::Seconds(1);
// A status has to fit a packet.
constexpr size_t kMostDescribedBytes = 48 << 10;
constexpr size_t kLongestDetail = 512;
constexpr int kMostNamed = 16;
constexpr int kMostGpus = 128;
constexpr absl::Duration kSightingLife = absl::Minutes(10);
constexpr size_t kMostPids = 1 << 16;

bool HasNvml() {
  void* library = dlopen("libnvidia-ml.so.1", RTLD_LAZY | RTLD_LOCAL);
  return library != nullptr && dlclose(library) == 0;
}

absl::Duration TimeoutFor(const v1::Resource& resource) {
  // A run takes in up to four hooks.
  return resource.has_hooks() ? 4 * TimeoutOf(resource.hooks()) + absl::Seconds(5) : kRunTimeout;
}

std::string Brief(absl::string_view text) { return Printable(text.substr(0, kLongestDetail)); }

}  // namespace

Holdings::Holdings(EventLoop& loop, const wire::KeeperSetup& setup, ProcessTree& tree,
                   Scribe& scribe)
    : loop_(loop), setup_(setup), tree_(tree), scribe_(scribe), policy_(setup.stop_policy()) {
  if (setup.rebooted() || !HasNvml()) return;
  wire::Holding every_gpu;
  every_gpu.mutable_resource()->mutable_gpu_claim()->add_ids("all");
  if (setup.has_command() && !setup.has_adoptee())
    every_gpu.set_memory(resources::GpuWatchFromNow());
  Insert(every_gpu).unclaimed = true;
}

void Holdings::SetJob(wire::Holdings job) {
  record_ = std::move(job);
  Save();
}

void Holdings::Load(v1::Receipt& receipt) {
  const absl::StatusOr<std::string> stored = ReadFile(HoldingsPath(setup_.directory()));
  if (!stored.ok() || !record_.ParseFromString(*stored)) record_.Clear();
  incomplete_ =
      record_.holdings_size() < std::max(setup_.resource_count(), receipt.resources_size());
  for (const wire::Holding& holding : record_.holdings()) {
    Insert(holding).moot = setup_.rebooted() && IsClaim(holding.resource());
  }
  record_.clear_holdings();
  if (!incomplete_) Describe(receipt);
  // The agent's count has to stay, for the next keeper too.
  while (incomplete_ && receipt.resources_size() < setup_.resource_count()) receipt.add_resources();
}

void Holdings::Locate(wire::Holding& holding) const {
  if (!holding.program().empty() || !holding.resource().has_containers()) return;
  v1::Containers& containers = *holding.mutable_resource()->mutable_containers();
  containers.clear_remote_host();
  Environment environment =
      EnvironmentOf(holding.has_surroundings() ? holding.surroundings() : record_.surroundings());
  const bool podman = containers.engine() == v1::Containers::PODMAN;
  for (const std::string name : {podman ? "CONTAINER_HOST" : "DOCKER_HOST",
                                 podman ? "CONTAINER_CONNECTION" : "DOCKER_CONTEXT"}) {
    const std::string& value = environment[name];
    if (!value.empty() && value != "default" && !value.starts_with("unix:")) {
      containers.set_remote_host("$" + name);
    }
  }
}

void Holdings::NoteProcesses() {
  const BootTime now = BootNow();
  const auto watches_gpus = [](const Entry& entry) { return entry.unclaimed; };
  if (survey_until_ || now < next_sighting_ ||
      std::none_of(entries_.begin(), entries_.end(), watches_gpus)) {
    return;
  }
  std::erase_if(sightings_, [&](const auto& seen) { return now - seen.second > kSightingLife; });
  for (const pid_t pid : tree_.Pids()) {
    if (sightings_.size() < kMostPids / 2) sightings_[pid] = now;
  }
  next_sighting_ = now + (BootNow() - now) * 20;  // A twentieth of a core at most.
}

absl::Status Holdings::Add(const Repeated<wire::Holding>& holdings, v1::Receipt& receipt) {
  int count = receipt.resources_size();
  size_t bytes = 0;
  for (const v1::Resource& resource : receipt.resources()) bytes += resource.ByteSizeLong();
  for (const wire::Holding& holding : holdings) {
    RETURN_IF_ERROR(CheckResource(holding.resource()));
    if (holding.resource().has_kubernetes_job()) {
      return Invalid("only the head drives a Kubernetes Job; use `allstop attach JOB ",
                     ShowResource(holding.resource()), "`");
    }
    if (FindEntry(holding) != nullptr) continue;
    if (++count > kMostResources ||
        (bytes += holding.resource().ByteSizeLong()) > kMostDescribedBytes) {
      return Refused("a part can have at most ", kMostResources, " resources, of 48 KiB in all");
    }
  }
  if (count == receipt.resources_size()) return absl::OkStatus();
  if (incomplete_) return Refused("the part's record of its resources has been lost");
  for (const wire::Holding& holding : holdings) {
    if (FindEntry(holding) != nullptr) continue;
    Entry& entry = Insert(holding);
    // What could never be checked is refused now. A shim has tried its program already.
    if (holding.program().empty() && !holding.resource().has_hooks()) entry.look = Request::ATTACH;
    rejections_.erase(ShowResource(holding.resource()));
  }
  Describe(receipt);
  Save();
  return absl::OkStatus();
}

std::optional<absl::Status> Holdings::Admitted(const Repeated<wire::Holding>& holdings) const {
  for (const wire::Holding& holding : holdings) {
    const std::string name = ShowResource(holding.resource());
    if (const std::string* why = Find(rejections_, name)) {
      return Refused(IsClaim(holding.resource()) ? "cannot claim " : "cannot follow ", name, ": ",
                     *why);
    }
    const Entry* entry = FindEntry(holding);
    if (entry != nullptr && entry->look == Request::ATTACH) return std::nullopt;
  }
  return absl::OkStatus();
}

Holdings::Entry& Holdings::Insert(wire::Holding holding) {
  // Podman runs a container below conmon, in the job's own tree. The engine sends it the signal.
  if (holding.resource().has_containers()) tree_.SpareAllNamed("conmon");
  const auto later = std::find_if(entries_.begin(), entries_.end(), [&](const Entry& entry) {
    return entry.holding.resource().kind_case() > holding.resource().kind_case();
  });
  Entry& entry = *entries_.emplace(later);
  entry.holding = std::move(holding);
  return entry;
}

const Holdings::Entry* Holdings::FindEntry(const wire::Holding& holding) const {
  for (const Entry& entry : entries_) {
    wire::Holding known = entry.holding;
    known.set_memory(holding.memory());
    const bool same_claim = IsClaim(known.resource()) && Same(known.resource(), holding.resource());
    if (!entry.unclaimed && (same_claim || Same(known, holding))) return &entry;
  }
  return nullptr;
}

void Holdings::Describe(v1::Receipt& receipt) const {
  receipt.clear_resources();
  for (const Entry& entry : entries_) {
    if (!entry.unclaimed) *receipt.add_resources() = entry.holding.resource();
  }
}

void Holdings::Save() {
  if (incomplete_) return;
  wire::Holdings record = record_;
  for (const Entry& entry : entries_) {
    if (!entry.unclaimed) *record.add_holdings() = entry.holding;
  }
  // Unlike processes, a container or a step may outlast a reboot.
  scribe_.Save(HoldingsPath(setup_.directory()), record.SerializeAsString(),
               record.holdings().empty() ? Durability::kUntilReboot : Durability::kSynced);
}

void Holdings::Collect(v1::Receipt& receipt) {
  for (auto entry = entries_.begin(); entry != entries_.end();) {
    const auto result = entry->run ? entry->run->Result() : std::nullopt;
    if (result) Finish(*entry, *result, receipt);
    const bool rejected = result && entry->run_rung == Request::ATTACH &&
                          entry->last.check().result() == v1::Check::UNKNOWN;
    if (rejected) {
      rejections_[ShowResource(entry->holding.resource())] = entry->last.check().detail();
      entry = entries_.erase(entry);
      Describe(receipt);
      Save();
      continue;
    }
    if (result && entry->look == entry->run_rung) {
      entry->look.reset();
      entry->last.Clear();
      entry->next_run = {};
    }
    ++entry;
  }
}

void Holdings::Finish(Entry& entry, const absl::StatusOr<wire::HelperResponse>& result,
                      v1::Receipt& receipt) {
  entry.run.reset();
  entry.pause = std::clamp(entry.pause * 3 / 2, kShortestPause, kLongestPause);
  entry.next_run = BootNow() + entry.pause;
  entry.last = result.value_or(wire::HelperResponse());
  v1::Check& check = *entry.last.mutable_check();
  if (!result.ok()) check.set_result(v1::Check::UNKNOWN);
  check.set_detail(Brief(result.ok() ? check.detail() : MessageOf(result.status())));
  if (!result.ok()) return;

  if (result->memory() != entry.holding.memory()) {
    entry.holding.set_memory(result->memory());
    if (!entry.unclaimed) Save();
  }
  receipt.set_signalled_count(receipt.signalled_count() + result->signalled_count());
  receipt.set_killed_count(receipt.killed_count() + result->killed_count());
  for (const std::string& warning : result->warnings()) AddWarning(receipt, warning);
  if (pids_.size() < kMostPids) pids_.insert(result->pids().begin(), result->pids().end());
  entry.gone = check.result() == v1::Check::GONE && entry.run_settled && entry.settled;
  if (!entry.gone || !IsClaim(entry.holding.resource())) return;
  for (const v1::GpuMemory& released : result->gpu_memory_released()) {
    auto& known = *receipt.mutable_gpu_memory_released();
    const auto same = [&](const v1::GpuMemory& one) { return one.uuid() == released.uuid(); };
    if (known.size() < kMostGpus && std::none_of(known.begin(), known.end(), same)) {
      *known.Add() = released;
    }
  }
}

void Holdings::Dispatch() {
  const BootTime now = BootNow();
  BootTime wake_at = !rung_ && survey_until_ ? *survey_until_ : kNever;
  for (Entry& entry : entries_) {
    // A hook or an engine that is slow over the signal does not put off the kill.
    if (entry.run_rung == Request::SIGNAL && rung_ == Request::KILL) entry.run.reset();
    if (entry.run || entry.gone || entry.moot) continue;
    if (entry.look) {
      Start(entry, *entry.look);
    } else if (rung_) {
      const bool news = entry.run_rung != *rung_ || (entry.settled && !entry.run_settled);
      if (news) entry.pause = {};
      if (news || now >= entry.next_run) {
        Start(entry, *rung_);
      } else {
        wake_at = std::min(wake_at, entry.next_run);
      }
    }
  }
  timer_ = loop_.At(wake_at, [] {});
}

void Holdings::Start(Entry& entry, Rung rung) {
  Request request;
  wire::Holding& holding = *request.mutable_holding() = entry.holding;
  if (entry.unclaimed) *holding.mutable_account() = record_.account();
  if (!holding.has_surroundings()) *holding.mutable_surroundings() = record_.surroundings();
  for (const auto& variable : setup_.job_environment()) {
    holding.mutable_surroundings()->add_environment(variable.first + "=" + variable.second);
  }
  request.set_rung(entry.run_rung = rung);
  *request.mutable_policy() = policy_;
  request.set_settled(entry.run_settled = entry.settled && !entry.look);
  request.set_unclaimed(entry.unclaimed);
  request.set_job_id(setup_.job_id());
  if (IsClaim(holding.resource()) && rung != Request::ATTACH) {
    if (!entry.settled && pids_.size() < kMostPids) {
      for (const pid_t pid : tree_.Pids()) pids_.insert(pid);
    }
    if (tree_.leader().pid != 0) pids_.insert(tree_.leader().pid);
    request.mutable_pids()->Add(pids_.begin(), pids_.end());
  }
  tree_.Disown(entry.run.emplace(loop_, request, TimeoutFor(holding.resource())).pid());
}

// What the processes hold of a device can be seen only while they live.
bool Holdings::Ready() {
  const bool first = !survey_until_;
  if (first) survey_until_ = BootNow() + kSurveyPatience;
  // One that lives is either in the tree, or a stranger that has been given the pid.
  for (const auto& [pid, when] : std::exchange(sightings_, {})) {
    if (!IdOf(pid)) pids_.insert(pid);
  }
  bool surveying = false;
  for (Entry& entry : entries_) {
    if (entry.moot) continue;
    if (first && !entry.look && IsClaim(entry.holding.resource())) entry.look = Request::SURVEY;
    surveying = surveying || entry.look == Request::SURVEY;
  }
  return !surveying || BootNow() >= *survey_until_;
}

void Holdings::Signal(const v1::StopPolicy& policy, v1::Receipt& /*receipt*/) { policy_ = policy; }

void Holdings::Kill(v1::Receipt& /*receipt*/) { rung_ = Request::KILL; }

bool Holdings::Check(bool earlier_gone, v1::Receipt& receipt) {
  if (!rung_) rung_ = Request::SIGNAL;
  bool all_gone = !incomplete_;
  if (incomplete_) {
    AddCheck(receipt, "resources", v1::Check::UNKNOWN,
             "the record of the part's resources was lost with its keeper");
  }
  bool settled = earlier_gone;
  for (Entry& entry : entries_) {
    if (entry.moot) continue;
    entry.settled = settled;
    if (!settled) entry.gone = entry.run_settled = false;
    v1::Check check = entry.last.check();
    if (check.result() == v1::Check::GONE && !entry.gone) check.Clear();
    all_gone = all_gone && entry.gone;
    // One that cannot be checked does not hold up the others.
    settled = settled && (entry.gone || check.result() == v1::Check::UNKNOWN);
    if (entry.unclaimed && (entry.last.irrelevant() || check.result() == 0)) continue;
    check.set_resource(entry.unclaimed ? "gpus" : ShowResource(entry.holding.resource()));
    check.set_off_node(IsOffNode(entry.holding.resource()));
    if (check.result() == v1::Check::RESULT_UNSPECIFIED) check.set_detail("not checked yet");
    *receipt.add_checks() = std::move(check);
  }
  return all_gone;
}

void Holdings::NameSurvivors(v1::Receipt& receipt) {
  for (const Entry& entry : entries_) {
    if (entry.last.check().result() != v1::Check::ALIVE) continue;
    for (const v1::Process& found : entry.last.survivors()) {
      const auto same = [&](const v1::Process& one) { return one.pid() == found.pid(); };
      const auto& named = receipt.survivors();
      if (found.pid() != 0 && std::any_of(named.begin(), named.end(), same)) continue;
      receipt.set_survivor_count(receipt.survivor_count() + 1);
      if (named.size() >= kMostNamed) continue;
      v1::Process& survivor = *receipt.add_survivors();
      survivor.set_pid(found.pid());
      survivor.set_name(Brief(found.name()));
      survivor.set_state(Brief(found.state()));
      survivor.set_wait_channel(Brief(found.wait_channel()));
      survivor.set_resource(found.resource().empty() ? ShowResource(entry.holding.resource())
                                                     : Brief(found.resource()));
    }
  }
}

}  // namespace allstop::agent
