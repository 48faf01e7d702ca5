#include "agent/keeper/door_guard.h"

#include <filesystem>

#include "common/os/files.h"
#include "common/os/packet_socket.h"
#include "common/part/files.h"

namespace allstop::agent {
namespace {

constexpr absl::Duration kTendingInterval = absl::Seconds(10);
constexpr absl::Duration kRemovalTime = absl::Milliseconds(20);
constexpr absl::Duration kLookAgain = absl::Milliseconds(1);

}  // namespace

absl::Status DoorGuard::Make(const std::set<std::string>& more_shims) {
  const std::string& directory = setup_.door_directory();
  shims_.insert(more_shims.begin(), more_shims.end());
  for (auto& shim : ListDirectory(ShimDirectory(directory)).value_or(std::vector<std::string>())) {
    shims_.insert(std::move(shim));
  }
  ASSIGN_OR_RETURN(DoorFiles files, DoorFiles::Make(directory, Spare(), shims_, is_open()));
  Use(std::move(files));
  return absl::OkStatus();
}

// A shell remembers where it has found a program, so the safer place comes first.
std::string DoorGuard::ShimPath() const {
  const std::string own = ShimDirectory(setup_.door_directory());
  return has_spare_ ? absl::StrCat(ShimDirectory(Spare()), ":", own) : own;
}

std::string DoorGuard::Spare() const {
  return setup_.standalone() ? SpareOf(setup_.door_directory()) : "";
}

void DoorGuard::Use(DoorFiles files) {
  has_spare_ = files.has_spare;
  directories_ = std::move(files.directories);
  if (due_ == kNever) due_ = BootNow() + kTendingInterval;
  if (!files.listener.valid()) return;
  listener_watch_ = {};
  listener_ = std::move(files.listener);
  listener_watch_ =
      loop_.WhenReadable(listener_.get(), [this] { on_connection_(AcceptConnection(listener_)); });
}

void DoorGuard::OnRemoval() {
  if (due_ == kNever) return;
  lost_shims_ = !shims_.empty();
  due_ = {};
  quiet_at_ = BootNow() + kRemovalTime;
}

// Other events wake the loop often enough for the regular rounds.
void DoorGuard::Tend() {
  if (under_way_ || BootNow() < due_) return;
  under_way_ = true;
  due_ = BootNow() + kTendingInterval;
  using Made = std::shared_ptr<absl::StatusOr<DoorFiles>>;
  const auto make = [directory = setup_.door_directory(), spare = Spare(), shims = shims_,
                     quiet = BootNow() >= quiet_at_]() -> Made {
    if (!quiet && Exists(directory)) return nullptr;
    return std::make_shared<Made::element_type>(DoorFiles::Make(directory, spare, shims, true));
  };
  scribe_.Run(make, [this](const Made& made) {
    under_way_ = false;
    if (made == nullptr) {
      due_ = BootNow() + kLookAgain;
      timer_ = loop_.At(due_, [] {});
      return;
    }
    lost_shims_ = lost_shims_ || (made->ok() && (*made)->made_shims);
    // Without an agent, the part's own directory is in the door's.
    if (made->ok() && (*made)->listener.valid() && setup_.standalone()) {
      scribe_.SaveAgain(setup_.directory());
    }
    if (made->ok()) Use(std::move(**made));
  });
}

void DoorGuard::Remove() {
  due_ = kNever;
  if (!is_open()) return;
  scribe_.Run(
      [directory = setup_.door_directory(), spare = Spare()] {
        std::error_code ignored;
        std::filesystem::remove_all(spare, ignored);
        return std::filesystem::remove_all(directory, ignored);
      },
      [](auto) {});
}

}  // namespace allstop::agent
