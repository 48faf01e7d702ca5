#include "agent/daemon/preemption/http.h"

#include <curl/curl.h>

#include <memory>

namespace allstop::power {
namespace {

constexpr size_t kLongestBody = 1 << 20;

// A short count makes libcurl fail the transfer.
size_t Append(char* data, size_t /*one*/, size_t size, void* destination) {
  std::string& body = *static_cast<std::string*>(destination);
  if (body.size() + size > kLongestBody) return 0;
  body.append(data, size);
  return size;
}

}  // namespace

absl::StatusOr<HttpResponse> Fetch(const HttpRequest& request) {
  static const CURLcode started = curl_global_init(CURL_GLOBAL_DEFAULT);
  const std::unique_ptr<CURL, decltype(&curl_easy_cleanup)> curl(
      started == CURLE_OK ? curl_easy_init() : nullptr, curl_easy_cleanup);
  if (curl == nullptr) return absl::InternalError("cannot start libcurl");

  std::unique_ptr<curl_slist, decltype(&curl_slist_free_all)> headers(nullptr, curl_slist_free_all);
  for (const std::string& header : request.headers) {
    headers.reset(curl_slist_append(headers.release(), header.c_str()));
  }

  HttpResponse response;
  const long timeout = absl::ToInt64Milliseconds(request.timeout);
  curl_easy_setopt(curl.get(), CURLOPT_URL, request.url.c_str());
  curl_easy_setopt(curl.get(), CURLOPT_CUSTOMREQUEST, request.method.c_str());
  curl_easy_setopt(curl.get(), CURLOPT_HTTPHEADER, headers.get());
  curl_easy_setopt(curl.get(), CURLOPT_PROXY, "");
  curl_easy_setopt(curl.get(), CURLOPT_NOSIGNAL, 1L);
  curl_easy_setopt(curl.get(), CURLOPT_TIMEOUT_MS, timeout);
  curl_easy_setopt(curl.get(), CURLOPT_WRITEFUNCTION, Append);
  curl_easy_setopt(curl.get(), CURLOPT_WRITEDATA, &response.body);
  if (const CURLcode result = curl_easy_perform(curl.get()); result != CURLE_OK) {
    return absl::UnavailableError(absl::StrCat(request.url, ": ", curl_easy_strerror(result)));
  }
  long code = 0;
  curl_easy_getinfo(curl.get(), CURLINFO_RESPONSE_CODE, &code);
  response.code = static_cast<int>(code);
  return response;
}

}  // namespace allstop::power
