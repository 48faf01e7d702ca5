#include "common/os/users.h"

#include <pwd.h>

#include <algorithm>
#include <array>
#include <vector>

#include "common/base/printable.h"
#include "common/os/proc.h"

namespace allstop {

wire::Account MakeAccount(uid_t uid, gid_t gid, const std::vector<gid_t>& groups) {
  wire::Account account;
  account.set_uid(uid);
  account.set_gid(gid);
  account.mutable_groups()->Add(groups.begin(), groups.end());
  return account;
}

std::string UserName(uid_t uid) {
  passwd account{};
  passwd* found = nullptr;
  std::array<char, 16384> buffer;
  getpwuid_r(uid, &account, buffer.data(), buffer.size(), &found);
  return found == nullptr ? absl::StrCat(uid) : Printable(found->pw_name);
}

std::optional<wire::Account> AccountOfProcess(pid_t pid) {
  const std::string status = ReadProc(pid, "status");
  const std::vector<uint32_t> uids = StatusNumbers(status, "Uid");
  const std::vector<uint32_t> gids = StatusNumbers(status, "Gid");
  if (uids.empty() || gids.empty()) return std::nullopt;
  return MakeAccount(uids[0], gids[0], StatusNumbers(status, "Groups"));
}

bool RunsAs(pid_t pid, uid_t uid) {
  const std::string status = ReadProc(pid, "status");
  return std::ranges::count(StatusNumbers(status, "Uid"), uid) > 0;
}

}  // namespace allstop
