#pragma once

#include <functional>
#include <memory>
#include <string>

#include "common/base/status.h"

namespace allstop::metrics {

// Serves one page over HTTP, with libevent, on a thread of its own. All who are waiting get the
// same copy of the page. The clients are strangers, so their connections are limited in number, age
// and size.
class HttpServer {
 public:
  struct Options {
    // "host:port".
    std::string address;
    std::string path;
    std::string content_type;
    // Runs on the server's thread when a client asks for the page, and not again until after the
    // next Publish. It must not block.
    std::function<void()> on_page_wanted;
  };

  // The process has to ignore SIGPIPE.
  static absl::StatusOr<std::unique_ptr<HttpServer>> Start(Options options);

  virtual ~HttpServer() = default;

  // Answers the clients that are waiting. Any thread may call it.
  virtual void Publish(std::string page) = 0;
};

}  // namespace allstop::metrics
