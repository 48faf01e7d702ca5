#include "common/os/users.h"

#include <pwd.h>

#include <array>

#include <algorithm>
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "common/base/printable.h"
#include "common/os/files.h"

namespace allstop {
namespace {

std::vector<uint32_t> Numbers(absl::string_view status, absl::string_view key) {
  std::vector<uint32_t> numbers;
  for (absl::string_view line : absl::StrSplit(status, '\n')) {
    if (!absl::ConsumePrefix(&line, key)) continue;
    for (const absl::string_view word : absl::StrSplit(line, absl::ByAnyChar(" \t"))) {
      if (uint32_t number = 0; absl::SimpleAtoi(word, &number)) numbers.push_back(number);
    }
  }
  return numbers;
}

}  // namespace

std::string UserName(uid_t uid) {
  passwd account{};
  passwd* found = nullptr;
  std::array<char, 16384> buffer;
  getpwuid_r(uid, &account, buffer.data(), buffer.size(), &found);
  return found == nullptr ? absl::StrCat(uid) : Printable(found->pw_name);
}

std::optional<Credentials> CredentialsOfProcess(pid_t pid) {
  const std::string status = ReadFile(absl::StrCat("/proc/", pid, "/status")).value_or("");
  const std::vector<uint32_t> uids = Numbers(status, "Uid:");
  const std::vector<uint32_t> gids = Numbers(status, "Gid:");
  if (uids.empty() || gids.empty()) return std::nullopt;
  return Credentials{uids[0], gids[0], Numbers(status, "Groups:")};
}

bool RunsAs(pid_t pid, uid_t uid) {
  const std::string status = ReadFile(absl::StrCat("/proc/", pid, "/status")).value_or("");
  return std::ranges::count(Numbers(status, "Uid:"), uid) > 0;
}

}  // namespace allstop
