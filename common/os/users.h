#pragma once

#include <sys/types.h>

#include <optional>
#include <string>

#include "common/os/subprocess.h"

namespace allstop {

// The account's name, or else its number. It may ask a directory server, and so hang.
std::string UserName(uid_t uid);

// The real user and groups of a process.
std::optional<Credentials> CredentialsOfProcess(pid_t pid);

// Whether the process has that user as its real, effective or saved one.
bool RunsAs(pid_t pid, uid_t uid);

}  // namespace allstop
