#include "agent/keeper/driver/abandonment.h"

#include <sys/stat.h>

#include "common/os/files.h"
#include "common/os/system.h"

namespace allstop::agent {
namespace {

constexpr absl::Duration kInterval = absl::Seconds(1);
constexpr absl::Duration kDiskPatience = absl::Seconds(3);

bool IsStillAt(const Fd& directory, const std::string& path) {
  struct stat held {};
  struct stat named {};
  return fstat(directory.get(), &held) == 0 && stat(path.c_str(), &named) == 0 &&
         held.st_dev == named.st_dev && held.st_ino == named.st_ino;
}

}  // namespace

std::optional<bool> Abandonment::IsAbandoned(bool has_agent) {
  const BootTime now = BootNow();
  timer_ = loop_.After(kInterval, [] {});
  if (!asked_at_ && now - last_.time >= kInterval) {
    asked_at_ = now;
    writer_.Run(
        [this, has_agent] {
          return Look{.moved = !IsStillAt(lock_, directory_),
                      .agent_runs = DirectoryOwner(DirectoryOf(DirectoryOf(directory_))) != 0,
                      .had_agent = has_agent,
                      .time = BootNow()};
        },
        [this](const Look& look) {
          last_ = look;
          asked_at_.reset();
        });
  }
  if (asked_at_ && now - *asked_at_ >= kDiskPatience) return false;
  if (now - last_.time > 2 * kInterval + kDiskPatience) return std::nullopt;
  // The agent that the last look has found may be the one that has just died.
  if (!has_agent && last_.had_agent) return std::nullopt;
  return last_.moved || (!has_agent && last_.agent_runs);
}

}  // namespace allstop::agent
