// Requests to a metadata service. Only a program that calls this loads libcurl.
#pragma once

#include <string>
#include <vector>

#include "absl/time/time.h"
#include "common/base/status.h"

namespace allstop::power {

struct HttpRequest {
  std::string method = "GET";
  std::string url;
  // Each is "Name: value".
  std::vector<std::string> headers;
  absl::Duration timeout = absl::Seconds(2);
};

struct HttpResponse {
  int code = 0;
  std::string body;
};

// Uses no proxy and follows no redirect. Any status code counts as a response.
absl::StatusOr<HttpResponse> Fetch(const HttpRequest& request);

}  // namespace allstop::power
