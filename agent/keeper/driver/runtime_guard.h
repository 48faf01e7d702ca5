// Keeps a part's runtime directory in place, and its job socket open, for as long as the part
// lasts.
#pragma once

#include <functional>
#include <set>
#include <string>
#include <utility>

#include "agent/keeper/driver/async_writer.h"
#include "agent/keeper/driver/runtime_files.h"
#include "allstop/internal/v1/keeper.pb.h"
#include "common/base/protos.h"
#include "common/os/system.h"

namespace allstop::agent {

class RuntimeGuard {
 public:
  // The functions get each connection that is accepted, of the job socket and of the engine socket.
  RuntimeGuard(EventLoop& loop, const wire::KeeperSetup& setup, AsyncWriter& writer,
               std::function<void(Fd)> on_connection, std::function<void(Fd)> on_engine_client)
      : loop_(loop),
        setup_(setup),
        writer_(writer),
        on_connection_(std::move(on_connection)),
        on_engine_client_(std::move(on_engine_client)) {}

  // For before the job starts, since it may block. Shims that an earlier keeper made are kept.
  absl::Status Make(const std::set<std::string>& more_shims);
  // For once the job runs, when the loop must not wait for a disk.
  void MakeSoon(const std::set<std::string>& more_shims);

  // The next Make adds an engine socket, unless an earlier keeper has made one.
  void WantEngineSocket(const Environment& origin) {
    if (!engine_.origin) engine_.origin = origin;
  }
  // What leads the job to that socket. Empty if there is none.
  Environment EngineVariables() const;

  bool is_open() const { return listener_.valid(); }
  // What goes to the front of the job's PATH.
  std::string ShimPath() const;
  // Whether a shim has been missing at some time since it was made.
  bool lost_shims() const { return lost_shims_; }
  // Whether an attempt to put them back has failed since the last call.
  bool TakeFailedRepair() { return std::exchange(failed_repair_, false); }

  // For SIGIO.
  void OnRemoval();
  // For each round of events.
  void Tend();

  // Removes the directories, on the writer's thread.
  void Remove();

 private:
  // A second directory for the shims. An agent's runtime directories are not where jobs clear up,
  // so it is empty unless the part is standalone.
  std::string Spare() const;
  void Use(RuntimeFiles files);

  EventLoop& loop_;
  const wire::KeeperSetup& setup_;
  AsyncWriter& writer_;
  const std::function<void(Fd)> on_connection_;
  const std::function<void(Fd)> on_engine_client_;
  std::set<std::string> shims_;
  std::vector<Fd> directories_;
  Fd listener_;
  Subscription listener_watch_;
  RuntimeFiles::Engine engine_;
  Fd engine_listener_;
  Subscription engine_watch_;
  Subscription timer_;
  BootTime due_ = kNever;
  // Set while something is removing the files, which it would fail to finish if they came back.
  BootTime quiet_at_ = -kNever;
  bool has_spare_ = false;
  bool under_way_ = false;
  bool has_new_shims_ = false;
  bool lost_shims_ = false;
  bool failed_repair_ = false;
};

}  // namespace allstop::agent
