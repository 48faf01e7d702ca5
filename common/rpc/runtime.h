// gRPC on an event loop. gRPC's headers are slow to compile, so only three sources include them:
// runtime.cc, client.cc and server_transport.cc.
#pragma once

#include <memory>

#include "common/os/event_loop.h"

namespace grpc {
class CompletionQueue;
}

namespace allstop::rpc {

inline constexpr int kMaxMessageBytes = 64 << 20;

// A thread that waits on a completion queue, does gRPC's network and TLS work meanwhile, and posts
// each completion to the loop.
//
// It stands in for gRPC's callback API, whose threads in version 1.51 sleep for 100 ms at a time
// when idle. It is made once and lives until the process exits.
class Runtime {
 public:
  static Runtime& Start(EventLoop& loop, std::unique_ptr<grpc::CompletionQueue> queue);
  static Runtime& Start(EventLoop& loop);

  EventLoop& loop() { return loop_; }
  grpc::CompletionQueue* queue() { return queue_; }

  // Unless GRPC_VERBOSITY is set. gRPC logs each failed handshake, and callers report those anyway.
  static void SilenceLibraryLog();

  // A tag for one operation on the queue. `done` runs on the loop, with gRPC's "ok".
  static void* Tag(std::function<void(bool)> done);
  // The same, but `done` runs on the queue's thread, however busy the loop is. It must not block.
  static void* TagOffLoop(std::function<void(bool)> done);

 private:
  Runtime(EventLoop& loop, grpc::CompletionQueue* queue) : loop_(loop), queue_(queue) {}

  EventLoop& loop_;
  grpc::CompletionQueue* queue_;
};

}  // namespace allstop::rpc
