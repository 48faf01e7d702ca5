// The port at which strangers trade tokens for certificates. Whoever can reach it gets as far as
// gRPC's HTTP/2 parser, whose known faults can crash a process or use up its memory. A head that
// crashes again and again costs every job its lease. So a child process with little memory serves
// the port, and passes each request on.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <utility>

#include "allstop/v1/access_service.pb.h"
#include "common/os/event_loop.h"
#include "common/os/subprocess.h"
#include "common/rpc/server_call.h"
#include "head/config/config.h"

namespace allstop::head {

// The head's side. It starts the child again whenever that exits.
class EnrollmentPort {
 public:
  // An error from it ends the call.
  using Handler = std::function<absl::Status(const rpc::Call&, const v1::EnrollRequest&)>;

  EnrollmentPort(EventLoop& loop, std::string config_path, Handler handler)
      : loop_(loop), config_path_(std::move(config_path)), handler_(std::move(handler)) {}

  // Blocks until the child listens.
  absl::Status Start();

 private:
  absl::Status Spawn();
  void Read();
  void SpawnLater();

  EventLoop& loop_;
  const std::string config_path_;
  const Handler handler_;
  std::optional<Child> child_;
  // Calls that are under way share it.
  std::shared_ptr<const Fd> socket_;
  Subscription socket_watch_;
  Subscription exit_watch_;
  Subscription timer_;
};

// The child's side, for `allstop-head --serve-enrollment`. It returns once the head has gone.
absl::Status ServeEnrollmentPort(EventLoop& loop, const HeadConfig& config);

}  // namespace allstop::head
