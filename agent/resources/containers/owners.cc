#include "agent/resources/containers/owners.h"

#include <sys/stat.h>

#include <algorithm>
#include <csignal>

#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "common/base/find.h"
#include "common/os/background.h"
#include "common/os/input_file.h"
#include "common/os/packet_socket.h"
#include "common/os/process.h"
#include "common/part/files.h"
#include "common/part/job_socket.h"

namespace allstop::resources {
namespace {

using Claims = std::vector<wire::ContainerClaim>;

// Where a pid has its meaning: a PID namespace in one boot of one machine.
const std::string& Place() {
  static const std::string place = absl::StrCat(absl::Hex(
      std::hash<std::string>()(ReadWord(kKernelBootIdFile).value_or("") + NamespaceOf(0, "pid"))));
  return place;
}

// "PLACE-DIRECTORY-PID-TICKS", with the part's runtime directory in hexadecimal. A keeper that
// replaces another has the same directory.
std::string KeeperName(const std::string& runtime_directory, pid_t pid) {
  if (pid <= 0) return "";
  // With hidepid, the start time of another account's process cannot be read.
  return absl::StrCat(Place(), "-", absl::BytesToHexString(runtime_directory), "-", pid, "-",
                      IdOf(pid).value_or(ProcessId()).start_ticks);
}

// Whether two keepers are the same, or one has replaced the other.
bool OfOnePart(const std::string& a, const std::string& b) {
  const Argv one = absl::StrSplit(a, '-');
  const Argv other = absl::StrSplit(b, '-');
  if (one.size() != 4 || other.size() != 4) return false;
  return a == b || (!one[1].empty() && one[0] == other[0] && one[1] == other[1]);
}

template <typename Keepers>
bool HasPartOf(const Keepers& keepers, const std::string& keeper) {
  return std::any_of(keepers.begin(), keepers.end(),
                     [&](const std::string& one) { return OfOnePart(one, keeper); });
}

// Whether the keeper or a successor lives. Nothing if that cannot be told from here.
std::optional<bool> Lives(absl::string_view keeper) {
  const std::vector<absl::string_view> words = absl::StrSplit(keeper, '-');
  ProcessId id;
  if (words.size() != 4 || words[0] != Place() || !absl::SimpleAtoi(words[2], &id.pid) ||
      !absl::SimpleAtoi(words[3], &id.start_ticks) || id.pid <= 0) {
    return std::nullopt;
  }
  // The pid comes first, since the job socket may be in another mount namespace.
  if (IsAlive(id) || !KeeperAt(absl::HexStringToBytes(words[1])).empty()) return true;
  if (IsPidFree(id)) return false;
  return id.start_ticks == 0 || !IdOf(id.pid) ? std::nullopt : std::optional(false);
}

std::string ClaimDirectory(const std::string& place) {
  return absl::StrCat(place, "/.allstop-containers-", geteuid());
}

std::string PathOfDescriptor(int fd) { return absl::StrCat("/proc/self/fd/", fd); }

// How long this run waits for /var/tmp. Zero once it has waited in vain.
absl::Duration& DiskPatience() {
  static absl::Duration patience = absl::Seconds(1);
  return patience;
}

// Each claim is kept twice. logind removes a user's files from /dev/shm at the last logout, and
// /var/tmp may be full. It may also hang, and then a kill waits for it once, and briefly. Returns
// the claims that `work(directory)` has found, which may outlast this call.
template <typename Work>
Claims InBothPlaces(const Work& work, const std::string& memory = PathOfDescriptor(kDevShmFd),
                    const std::string& disk = PathOfDescriptor(kVarTmpFd)) {
  Claims claims = work(ClaimDirectory(memory));
  if (DiskPatience() == absl::ZeroDuration()) return claims;
  const auto more = RunWithin(DiskPatience(), [work, disk] { return work(ClaimDirectory(disk)); });
  if (!more) DiskPatience() = absl::ZeroDuration();
  if (more) claims.insert(claims.end(), more->begin(), more->end());
  return claims;
}

// Another account could make the directory first, and keep a container from being stopped.
bool IsPrivate(const std::string& directory) {
  struct stat status {};
  return lstat(directory.c_str(), &status) == 0 && S_ISDIR(status.st_mode) &&
         status.st_uid == geteuid() && (status.st_mode & 077) == 0;
}

// Claims mean nothing after a reboot.
std::string ClaimSuffix() {
  return absl::StrCat(".claim-", ReadWord(kKernelBootIdFile).value_or(""));
}

std::string PathOf(const wire::ContainerClaim& claim, const std::string& directory) {
  return absl::StrCat(directory, "/", claim.nanoseconds(), ClaimSuffix());
}

void Write(const wire::ContainerClaim& claim) {
  InBothPlaces([claim](const std::string& directory) {
    MakeDirectories(directory).IgnoreError();
    if (!IsPrivate(directory)) return Claims();
    // The sticky bit keeps systemd-tmpfiles from ageing it.
    ReplaceFile(PathOf(claim, directory), claim.SerializeAsString(), S_ISVTX | 0600,
                Durability::kUntilReboot)
        .IgnoreError();
    return Claims();
  });
}

void Remove(const wire::ContainerClaim& claim) {
  InBothPlaces([claim](const std::string& directory) {
    unlink(PathOf(claim, directory).c_str());
    return Claims();
  });
}

// Those of live keepers. It removes those of dead ones.
Claims ClaimsIn(const std::string& directory) {
  Claims claims;
  if (!IsPrivate(directory)) return claims;
  const std::string suffix = ClaimSuffix();
  for (const std::string& name : ListDirectory(directory).value_or(Argv())) {
    const std::string path = absl::StrCat(directory, "/", name);
    if (!absl::StrContains(name, suffix)) unlink(path.c_str());
    wire::ContainerClaim claim;
    if (!name.ends_with(suffix) || !claim.ParseFromString(ReadFile(path).value_or(""))) continue;
    std::set<std::optional<bool>> answers;
    for (const std::string& keeper : claim.keepers()) answers.insert(Lives(keeper));
    if (answers.contains(true)) {
      claims.push_back(std::move(claim));
    } else if (!answers.contains(std::nullopt)) {
      unlink(path.c_str());
    }
  }
  return claims;
}

// Each once, oldest first.
Claims ReadClaims() {
  std::map<int64_t, wire::ContainerClaim> by_date;
  for (const wire::ContainerClaim& claim : InBothPlaces(&ClaimsIn))
    by_date[claim.nanoseconds()] = claim;
  Claims claims;
  for (auto& [date, claim] : by_date) claims.push_back(std::move(claim));
  return claims;
}

// A name or a label means something only on one engine.
std::string EngineSettings(const v1::Containers& which) {
  std::string settings = v1::Containers::Engine_Name(which.engine());
  for (const char* name :
       {"CONTAINERS_CONF", "CONTAINERS_STORAGE_CONF", "CONTAINER_CONNECTION", "CONTAINER_HOST",
        "DOCKER_CONFIG", "DOCKER_CONTEXT", "DOCKER_HOST", "HOME", "XDG_DATA_HOME"}) {
    absl::StrAppend(&settings, "\n", GetEnv(name));
  }
  return settings;
}

void NoteFound(const Container& container, google::protobuf::Map<std::string, std::string>& found) {
  found[container.id] = container.Running() ? container.started : "";
}

}  // namespace

std::string KeeperAt(const std::string& runtime_directory) {
  const Fd socket = ConnectForPackets(JobSocketPath(runtime_directory)).value_or(Fd());
  return KeeperName(runtime_directory, PeerOf(socket).value_or(ucred{}).pid);
}

wire::ContainersMemory MemoryOfKeeper(const std::string& keeper, const Container* found) {
  wire::ContainersMemory memory;
  memory.add_keepers(keeper);
  if (found != nullptr) NoteFound(*found, *memory.mutable_found());
  return memory;
}

Claims ClaimsInSight() { return InBothPlaces(&ClaimsIn, "/dev/shm", "/var/tmp"); }

void Publish(wire::ContainerClaim claim) {
  if (claim.keepers().empty()) return;
  claim.set_nanoseconds(absl::ToInt64Nanoseconds(BootNow()));
  Write(claim);
  for (const wire::ContainerClaim& older : ReadClaims()) {
    const bool same = !claim.id().empty() && older.id() == claim.id() &&
                      older.nanoseconds() < claim.nanoseconds();
    if (same && OfOnePart(older.keepers(0), claim.keepers(0))) Remove(older);
  }
}

void ContainerOwners::Claim(const std::vector<Container>& found) {
  memory_.add_keepers(OwnKeeper());
  // A job may hand one of its containers to an `allstop exec` that it runs.
  Environment job = EnvironmentOf(request_.tracked().exec_context());
  for (const absl::string_view directory :
       absl::StrSplit(job[kRuntimeDirectoriesVariable], ':', absl::SkipEmpty())) {
    memory_.add_keepers(KeeperAt(std::string(directory)));
  }
  for (const Container& container : found) NoteFound(container, *memory_.mutable_found());

  wire::ContainerClaim claim;
  // The parts around a standalone one take over if it is killed.
  for (const std::string& keeper : memory_.keepers()) {
    if (claim.keepers().empty() || (request_.standalone() && !keeper.empty()))
      claim.add_keepers(keeper);
  }
  claim.set_name(which_.name());
  claim.set_label(which_.label());
  claim.set_engine(EngineSettings(which_));
  *claim.mutable_found() = memory_.found();
  Publish(std::move(claim));
}

void ContainerOwners::Withdraw() const {
  if (memory_.keepers().empty()) return;
  // The part runs on, so a copy that stayed would count. Only a verdict may wait for this.
  if (request_.rung() == wire::HelperRequest::FORGO) DiskPatience() = engine_.TimeLeft();
  for (const wire::ContainerClaim& claim : ReadClaims()) {
    const bool ours = claim.id().empty()
                          ? claim.name() == which_.name() && claim.label() == which_.label() &&
                                claim.engine() == EngineSettings(which_)
                          : memory_.containers().contains(claim.id());
    if (ours && OfOnePart(claim.keepers(0), memory_.keepers(0))) Remove(claim);
  }
}

// The driver's parent is the part's keeper.
std::string ContainerOwners::OwnKeeper() const {
  return KeeperName(request_.runtime_directory(), getppid());
}

// Both lists of keepers start with the innermost. Two parts that only share an outer one are
// strangers to each other.
template <typename Keepers>
bool ContainerOwners::IsUs(const Keepers& keepers) const {
  const auto& chain = memory_.keepers();
  return HasPartOf(keepers, chain.empty() ? OwnKeeper() : chain[0]) ||
         (!keepers.empty() && HasPartOf(chain, keepers[0]));
}

bool ContainerOwners::IsOurs(const Container& container) const {
  return OwnerOf(container, ReadClaims()).value_or(Owner::kNobody) == Owner::kUs;
}

bool ContainerOwners::MadeThroughShim(const Container& container) const {
  // An earlier release named only the job.
  if (!container.HasLabel(kKeepersLabel) || memory_.keepers().empty()) {
    return !request_.job_id().empty() && container.Label(kJobLabel) == request_.job_id();
  }
  const Argv keepers = absl::StrSplit(container.Label(kKeepersLabel), '+');
  return HasPartOf(keepers, memory_.keepers(0));
}

absl::StatusOr<ContainerOwners::Owner> ContainerOwners::Creator(const Container& container) const {
  if (absl::StartsWith(which_.label(), kPartLabelPrefix)) return Owner::kUs;
  const std::string prefix = absl::StrCat("\"", kPartLabelPrefix);
  if (!absl::StrContains(container.labels, prefix)) return Owner::kNobody;
  const Argv keepers = absl::StrSplit(container.Label(kKeepersLabel), '+');
  if (IsUs(keepers)) return Owner::kUs;
  std::set<std::optional<bool>> answers;
  for (const std::string& keeper : keepers) answers.insert(Lives(keeper));
  if (answers.contains(true)) return Owner::kAnother;
  // A keeper on another machine may share the engine. It is taken to live if its container is newer
  // than this resource, and did not merely inherit the labels from a committed image.
  if (!answers.contains(std::nullopt) || memory_.keepers().empty() ||
      memory_.found().contains(container.id)) {
    return Owner::kNobody;
  }
  ASSIGN_OR_RETURN(const std::string inherited,
                   engine_.Ask({"image", "inspect", "--format={{json .Config}}", container.image}));
  const Argv pieces = absl::StrSplit(container.labels, prefix);
  const bool has_its_own = std::any_of(pieces.begin() + 1, pieces.end(), [&](const auto& piece) {
    return !absl::StrContains(inherited, prefix + piece.substr(0, piece.find('"') + 1));
  });
  return has_its_own ? Owner::kAnother : Owner::kNobody;
}

// The container is its creator's, and passes to each later claim that it was started under.
absl::StatusOr<ContainerOwners::Owner> ContainerOwners::OwnerOf(const Container& container,
                                                                const Claims& claims) const {
  ASSIGN_OR_RETURN(const Owner creator, Creator(container));
  const auto* record = Find(memory_.containers(), container.id);
  const bool at_first_look = record != nullptr && record->first_run() == container.started;
  Owner owner = creator;
  for (const wire::ContainerClaim& claim : claims) {
    const Owner claimant = IsUs(claim.keepers()) ? Owner::kUs : Owner::kAnother;
    if (!claim.id().empty()) {
      if (claim.id() == container.id) owner = claimant;
      continue;
    }
    if (claim.engine() != EngineSettings(which_) ||
        !(claim.label().empty() ? IsNamed(container.id, container.name, claim.name())
                                : container.HasLabel(claim.label()))) {
      continue;
    }
    const std::string* found = Find(claim.found(), container.id);
    const bool ran_before = found != nullptr && !found->empty() && *found == container.started;
    const bool created_since = found == nullptr && creator != Owner::kNobody;
    // Two jobs may use one name or label all along, and then either may have started it. So a name
    // takes from this part only what starts while this part is being stopped.
    const bool may_be_ours = owner == Owner::kUs && at_first_look;
    if (owner == Owner::kNobody || (!ran_before && !created_since && !may_be_ours))
      owner = claimant;
  }
  return owner;
}

absl::StatusOr<std::vector<Container>> ContainerOwners::TakeOutOthers(
    std::vector<Container>& containers) {
  const Claims claims = ReadClaims();
  std::vector<Container> ours;
  std::vector<Container> others;
  for (const Container& container : containers) {
    ASSIGN_OR_RETURN(const Owner owner, OwnerOf(container, claims));
    (owner == Owner::kAnother ? others : ours).push_back(container);
  }
  for (const wire::ContainerClaim& claim : claims) weighed_.insert(claim.nanoseconds());
  containers = std::move(ours);
  return others;
}

std::vector<std::string> ContainerOwners::NewlyClaimed() const {
  std::vector<std::string> ids;
  for (const wire::ContainerClaim& claim : ReadClaims()) {
    if (IsUs(claim.keepers()) || weighed_.contains(claim.nanoseconds())) continue;
    for (const auto& [id, record] : memory_.containers()) {
      const bool by_hand = claim.id().empty() && claim.engine() == EngineSettings(which_);
      if (claim.id() == id ||
          (by_hand && (claim.label().empty() ? IsNamed(id, record.name(), claim.name())
                                             : claim.found().contains(id)))) {
        ids.push_back(id);
      }
    }
  }
  return ids;
}

}  // namespace allstop::resources
