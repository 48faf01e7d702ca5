#include "common/rpc/runtime.h"

#include <atomic>
#include <thread>

#include "absl/synchronization/mutex.h"
#include "common/os/system.h"
#include "grpc/support/log.h"
#include "grpcpp/completion_queue.h"
#include "grpcpp/version_info.h"

#if GRPC_CPP_VERSION_MINOR >= 65
#include "absl/log/globals.h"
#endif

namespace allstop::rpc {
namespace {

struct Completion {
  std::function<void(bool)> done;
  // Written last and read first. The queue orders the two as well, but TSan cannot see into it.
  std::atomic<bool> on_loop;
};

Completion* NewCompletion(std::function<void(bool)> done, bool on_loop) {
  auto* completion = new Completion{std::move(done)};
  completion->on_loop.store(on_loop, std::memory_order_release);
  return completion;
}

void Complete(Completion* completion, bool ok) {
  std::unique_ptr<Completion>(completion)->done(ok);
}

}  // namespace

Runtime& Runtime::Start(EventLoop& loop, std::unique_ptr<grpc::CompletionQueue> queue) {
  // Debian's Abseil is built with this debugging aid, whose cost grows with every connection.
  absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);
  auto* runtime = new Runtime(loop, queue.release());
  std::thread([runtime] {
    void* tag = nullptr;
    bool ok = false;
    while (runtime->queue_->Next(&tag, &ok)) {
      auto* completion = static_cast<Completion*>(tag);
      if (completion->on_loop) {
        runtime->loop_.Post([completion, ok] { Complete(completion, ok); });
      } else {
        Complete(completion, ok);
      }
    }
  }).detach();
  return *runtime;
}

Runtime& Runtime::Start(EventLoop& loop) {
  SilenceLibraryLog();
  return Start(loop, std::make_unique<grpc::CompletionQueue>());
}

void Runtime::SilenceLibraryLog() {
  if (!GetEnv("GRPC_VERBOSITY").empty()) return;
#if GRPC_CPP_VERSION_MINOR >= 65
  absl::SetMinLogLevel(absl::LogSeverityAtLeast::kFatal);
#else
  gpr_set_log_function([](gpr_log_func_args*) {});
#endif
}

void* Runtime::Tag(std::function<void(bool)> done) {
  return NewCompletion(std::move(done), /*on_loop=*/true);
}

void* Runtime::TagOffLoop(std::function<void(bool)> done) {
  return NewCompletion(std::move(done), /*on_loop=*/false);
}

}  // namespace allstop::rpc
