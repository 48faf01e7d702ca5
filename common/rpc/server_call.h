#pragma once

#include <cstddef>
#include <memory>
#include <string>

#include "absl/time/time.h"
#include "common/base/protos.h"
#include "common/base/status.h"
#include "common/os/event_loop.h"
#include "common/tls/identity.h"

namespace allstop::rpc {

// The server's side of one call. It may be kept for as long as it takes to answer. Once the call
// has ended, for whatever reason, writing and finishing do nothing.
class ServerCall {
 public:
  virtual ~ServerCall() = default;

  virtual const Identity& caller() const = 0;
  // In PEM.
  virtual std::string caller_certificate() const = 0;
  // The caller's IP address, in brackets if it is IPv6.
  virtual std::string caller_host() const = 0;
  // Until the caller's deadline, which may be infinite.
  virtual absl::Duration time_left() const = 0;

  // Never refuses, so whoever writes many responses has to mind the backlog.
  virtual void Write(const Message& response) = 0;
  // Ends the call after what has been written.
  virtual void Finish(const absl::Status& status) = 0;
  // The last response, and OK. It is RESOURCE_EXHAUSTED instead if the account has no room for it.
  virtual void Reply(const Message& response) = 0;
  // Ends the call at once, and drops what has not been sent.
  virtual void Abort() = 0;

  // Names the calls that share their limits with this one: those of the same caller, with its
  // urgent ones apart.
  virtual const std::string& account() const = 0;
  // How many more bytes the account's calls may take up. It is never less than 32 KiB.
  virtual size_t room() const = 0;
  // Counts memory that is kept for this call against its account, until the call is answered.
  // RESOURCE_EXHAUSTED if there is no room for it.
  virtual absl::Status Reserve(size_t bytes) = 0;

  // Responses that the transport has yet to take.
  virtual size_t backlog() const = 0;

  // Runs each time the backlog becomes empty.
  virtual void OnDrained(Task task) = 0;
  // Runs once, when the call has ended. Both tasks are dropped then, so they may hold the call.
  virtual void OnEnded(Task task) = 0;
};

using Call = std::shared_ptr<ServerCall>;

}  // namespace allstop::rpc
