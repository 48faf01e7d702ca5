#include "common/metrics/endpoint.h"

#include <algorithm>
#include <memory>
#include <utility>

#include "absl/time/clock.h"
#include "common/metrics/http_server.h"
#include "common/os/system.h"

namespace allstop::metrics {
namespace {

// After a collection, the daemon's loop is left alone for this many times as long as that took.
constexpr int kRestPerWork = 20;
constexpr absl::Duration kShortestRest = absl::Milliseconds(100);
// A daemon that was paused in the middle of a collection must still answer the next scrape.
constexpr absl::Duration kLongestRest = absl::Seconds(5);

// Collects the page on the daemon's loop whenever the HTTP server wants it.
class Endpoint {
 public:
  Endpoint(EventLoop& loop, std::function<void(Page&)> collect)
      : loop_(loop), collect_(std::move(collect)) {}

  absl::Status Start(const std::string& address) {
    const auto on_page_wanted = [this] {
      loop_.Post([this] { rest_ = loop_.At(rested_at_, [this] { Collect(); }); });
    };
    ASSIGN_OR_RETURN(server_,
                     HttpServer::Start({address, "/metrics", Page::kContentType, on_page_wanted}));
    return absl::OkStatus();
  }

 private:
  void Collect() {
    const BootTime start = BootNow();
    Page page;
    collect_(page);
    page.Gauge("process_start_time_seconds", "When the daemon started, since the Unix epoch.",
               absl::ToDoubleSeconds(start_time_ - absl::UnixEpoch()));
    server_->Publish(page.text());
    const BootTime end = BootNow();
    rested_at_ = end + std::clamp(kRestPerWork * (end - start), kShortestRest, kLongestRest);
  }

  EventLoop& loop_;
  const std::function<void(Page&)> collect_;
  const absl::Time start_time_ = absl::Now();
  BootTime rested_at_;
  Subscription rest_;
  std::unique_ptr<HttpServer> server_;
};

}  // namespace

absl::StatusOr<Subscription> Serve(EventLoop& loop, const std::string& listen,
                                   std::function<void(Page&)> collect) {
  auto endpoint = std::make_unique<Endpoint>(loop, std::move(collect));
  if (const absl::Status status = endpoint->Start(listen); !status.ok()) {
    return Annotate(status, "cannot serve metrics on " + listen);
  }
  return Owning(std::move(endpoint));
}

}  // namespace allstop::metrics
