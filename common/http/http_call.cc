#include "common/http/http_call.h"

#include <curl/curl.h>
#include <dlfcn.h>

#include <filesystem>
#include <memory>

#include "common/base/printable.h"

// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define FROM_CURL(name) reinterpret_cast<decltype(&name)>(dlsym(library, #name))

namespace allstop {
namespace {

struct Answer {
  std::string text;
  size_t limit;
};

// A short count makes libcurl fail the transfer.
size_t Collect(char* data, size_t /*one*/, size_t size, void* destination) {
  Answer& answer = *static_cast<Answer*>(destination);
  if (answer.text.size() + size > answer.limit) return 0;
  answer.text.append(data, size);
  return size;
}

}  // namespace

absl::StatusOr<std::string> HttpCall::Make() const {
  static void* const library = dlopen("libcurl.so.4", RTLD_LAZY);
  if (library == nullptr) return Refused("cannot load libcurl");
  if (timeout <= absl::ZeroDuration()) return absl::DeadlineExceededError("it is too slow");
  // With one handle, all calls of a thread share a connection.
  thread_local const std::unique_ptr<CURL, void (*)(CURL*)> handle(FROM_CURL(curl_easy_init)(),
                                                                   FROM_CURL(curl_easy_cleanup));
  CURL* const curl = handle.get();
  if (curl == nullptr) return Refused("cannot start libcurl");
  FROM_CURL(curl_easy_reset)(curl);

  curl_slist* lines = nullptr;
  for (const std::string& line : headers) lines = FROM_CURL(curl_slist_append)(lines, line.c_str());
  Answer answer{.limit = longest_answer};
  const auto set = FROM_CURL(curl_easy_setopt);
  set(curl, CURLOPT_URL, url.c_str());
  set(curl, CURLOPT_CUSTOMREQUEST, method.c_str());
  set(curl, CURLOPT_HTTPHEADER, lines);
  if (method == "POST") set(curl, CURLOPT_POSTFIELDS, body.c_str());
  if (!use_proxy) set(curl, CURLOPT_PROXY, "");
  set(curl, CURLOPT_NOSIGNAL, 1L);
  set(curl, CURLOPT_TIMEOUT_MS, static_cast<long>(absl::ToInt64Milliseconds(timeout) + 1));
  set(curl, CURLOPT_SSL_VERIFYPEER, verify ? 1L : 0L);
  set(curl, CURLOPT_SSL_VERIFYHOST, verify ? 2L : 0L);
  if (std::error_code ignored; !authorities.empty()) {
    const bool directory = std::filesystem::is_directory(authorities, ignored);
    set(curl, directory ? CURLOPT_CAPATH : CURLOPT_CAINFO, authorities.c_str());
  }
  set(curl, CURLOPT_WRITEFUNCTION, Collect);
  set(curl, CURLOPT_WRITEDATA, &answer);
  const CURLcode result = FROM_CURL(curl_easy_perform)(curl);
  FROM_CURL(curl_slist_free_all)(lines);
  if (result != CURLE_OK) return absl::UnavailableError(FROM_CURL(curl_easy_strerror)(result));

  long code = 0;
  FROM_CURL(curl_easy_getinfo)(curl, CURLINFO_RESPONSE_CODE, &code);
  if (code == 200) return std::move(answer.text);
  const std::string error = absl::StrCat("status ", code, ", ", Quote(answer.text));
  return code == 404 ? absl::NotFoundError(error) : Refused(error);
}

}  // namespace allstop

#undef FROM_CURL
