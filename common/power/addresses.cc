#include "common/power/addresses.h"

#include <arpa/inet.h>

#include <array>
#include <set>

#include "absl/strings/match.h"
#include "common/base/printable.h"

namespace allstop::power {

absl::StatusOr<std::vector<std::string>> CanonicalAddresses(const std::vector<std::string>& texts) {
  std::set<std::string> addresses;
  for (const std::string& text : texts) {
    if (text.empty()) continue;
    const int family = absl::StrContains(text, ':') ? AF_INET6 : AF_INET;
    in6_addr binary{};
    if (absl::StrContains(text, '\0') || inet_pton(family, text.c_str(), &binary) != 1) {
      return absl::UnknownError("expected an IP address, not " + Quote(text));
    }
    std::array<char, INET6_ADDRSTRLEN> written{};
    addresses.emplace(inet_ntop(family, &binary, written.data(), written.size()));
  }
  if (addresses.empty()) return absl::UnknownError("the provider gives the instance no address");
  return std::vector(addresses.begin(), addresses.end());
}

absl::Status NotRunning(absl::string_view state) {
  return Refused("the instance is not running: its state is ", Quote(state));
}

}  // namespace allstop::power
