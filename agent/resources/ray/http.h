// Linking libcurl would slow the start of every shim and helper, so it is loaded at the first call.
#pragma once

#include <string>
#include <vector>

#include "absl/time/time.h"
#include "common/base/status.h"

namespace allstop::resources {

struct HttpCall {
  std::string method;
  std::string url;
  // Each is "Name: value".
  std::vector<std::string> headers;
  std::string body;
  absl::Duration timeout;
  bool verify = true;
  // A file or a directory. Empty means the system's.
  std::string authorities;

  // The body of an answer with status 200. NOT_FOUND for 404. No error shows the URL, which may
  // have a password in it.
  absl::StatusOr<std::string> Make() const;
};

}  // namespace allstop::resources
