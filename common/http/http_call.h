// An HTTP client. libcurl is loaded at the first call: linking it would slow the start of every
// program, and distributions disagree on the versions of its symbols.
#pragma once

#include <string>
#include <vector>

#include "absl/time/time.h"
#include "common/base/status.h"

namespace allstop {

struct HttpCall {
  std::string method = "GET";
  std::string url;
  // Each is "Name: value".
  std::vector<std::string> headers;
  std::string body;
  absl::Duration timeout;
  bool verify = true;
  // A file or a directory. Empty means the system's.
  std::string authorities;
  // As the environment says.
  bool use_proxy = true;
  size_t longest_answer = 256 << 20;

  // The body of an answer with status 200. NOT_FOUND for 404. No error shows the URL, which may
  // have a password in it. It follows no redirect.
  absl::StatusOr<std::string> Make() const;
};

}  // namespace allstop
