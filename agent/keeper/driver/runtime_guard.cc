#include "agent/keeper/driver/runtime_guard.h"

#include <algorithm>
#include <filesystem>
#include <utility>

#include "common/os/files.h"
#include "common/os/packet_socket.h"
#include "common/part/engine_socket.h"
#include "common/part/files.h"

namespace allstop::agent {
namespace {

constexpr absl::Duration kTendingInterval = absl::Seconds(10);
constexpr absl::Duration kRemovalTime = absl::Milliseconds(20);
constexpr absl::Duration kLookAgain = absl::Milliseconds(1);

}  // namespace

absl::Status RuntimeGuard::Make(const std::set<std::string>& more_shims) {
  const std::string& directory = setup_.runtime_directory();
  if (directory.empty()) return Refused("its agent gave it no directory");
  shims_.insert(more_shims.begin(), more_shims.end());
  for (auto& shim : ListDirectory(ShimDirectory(directory)).value_or(std::vector<std::string>())) {
    shims_.insert(std::move(shim));
  }
  if (!engine_.origin) engine_.origin = ReadOrigin(EngineSocketPath(directory));
  ASSIGN_OR_RETURN(RuntimeFiles files,
                   RuntimeFiles::Make(directory, Spare(), shims_, is_open(), engine_));
  absl::Status engine_status = files.engine_status;
  Use(std::move(files));
  return engine_status;
}

void RuntimeGuard::MakeSoon(const std::set<std::string>& more_shims) {
  if (due_ == kNever || std::ranges::includes(shims_, more_shims)) return;
  shims_.insert(more_shims.begin(), more_shims.end());
  has_new_shims_ = true;
  due_ = {};
}

// A shell remembers where it has found a program, so the safer place comes first.
std::string RuntimeGuard::ShimPath() const {
  if (shims_.empty()) return "";
  const std::string own = ShimDirectory(setup_.runtime_directory());
  return has_spare_ ? absl::StrCat(ShimDirectory(Spare()), ":", own) : own;
}

Environment RuntimeGuard::EngineVariables() const {
  if (!engine_.has_listener || !engine_.origin) return {};
  return Redirection(EngineSocketPath(setup_.runtime_directory()), *engine_.origin);
}

std::string RuntimeGuard::Spare() const {
  return setup_.standalone() ? SpareOf(setup_.runtime_directory()) : "";
}

void RuntimeGuard::Use(RuntimeFiles files) {
  has_spare_ = files.has_spare;
  directories_ = std::move(files.directories);
  if (due_ == kNever) due_ = BootNow() + kTendingInterval;
  if (files.engine_listener.valid()) {
    engine_.has_listener = true;
    engine_watch_ = {};
    engine_listener_ = std::move(files.engine_listener);
    engine_watch_ = loop_.WhenReadable(
        engine_listener_.get(), [this] { on_engine_client_(AcceptConnection(engine_listener_)); });
  }
  if (!files.listener.valid()) return;
  listener_watch_ = {};
  listener_ = std::move(files.listener);
  listener_watch_ =
      loop_.WhenReadable(listener_.get(), [this] { on_connection_(AcceptConnection(listener_)); });
}

void RuntimeGuard::OnRemoval() {
  if (due_ == kNever) return;
  lost_shims_ = !shims_.empty();
  due_ = {};
  quiet_at_ = BootNow() + kRemovalTime;
}

// Other events wake the loop often enough for the regular rounds.
void RuntimeGuard::Tend() {
  if (under_way_ || BootNow() < due_) return;
  under_way_ = true;
  due_ = BootNow() + kTendingInterval;
  using Made = std::shared_ptr<absl::StatusOr<RuntimeFiles>>;
  const auto make = [directory = setup_.runtime_directory(), spare = Spare(), shims = shims_,
                     engine = engine_, quiet = BootNow() >= quiet_at_]() -> Made {
    if (!quiet && Exists(directory)) return nullptr;
    return std::make_shared<Made::element_type>(
        RuntimeFiles::Make(directory, spare, shims, true, engine));
  };
  writer_.Run(make, [this, has_new = std::exchange(has_new_shims_, false)](const Made& made) {
    under_way_ = false;
    if (made == nullptr) {
      due_ = BootNow() + kLookAgain;
      timer_ = loop_.At(due_, [] {});
      return;
    }
    lost_shims_ = lost_shims_ || (!has_new && made->ok() && (*made)->made_shims);
    if (lost_shims_ && !made->ok()) failed_repair_ = true;
    // Without an agent, the part's own directory is in the runtime directory.
    if (made->ok() && (*made)->listener.valid() && setup_.standalone()) {
      writer_.SaveAgain(setup_.directory());
    }
    if (made->ok()) Use(std::move(**made));
  });
}

void RuntimeGuard::Remove() {
  due_ = kNever;
  if (!is_open()) return;
  writer_.Run(
      [directory = setup_.runtime_directory(), spare = Spare(), has_engine = engine_.has_listener] {
        std::error_code ignored;
        std::filesystem::remove_all(spare, ignored);
        if (has_engine)
          std::filesystem::remove_all(DirectoryOf(EngineSocketPath(directory)), ignored);
        return std::filesystem::remove_all(directory, ignored);
      },
      [](auto) {});
}

}  // namespace allstop::agent
