#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <vector>

#include "allstop/internal/v1/account.pb.h"
#include "common/base/protos.h"

namespace allstop {

wire::Account MakeAccount(uid_t uid, gid_t gid, const std::vector<gid_t>& groups = {});

// The account's name, or else its number. It may ask a directory server, and so hang.
std::string UserName(uid_t uid);

// The real user and groups of a process.
std::optional<wire::Account> AccountOfProcess(pid_t pid);

// Whether the process has that user as its real, effective or saved one.
bool RunsAs(pid_t pid, uid_t uid);

}  // namespace allstop
