// Reading OpenSSH's command line. Nothing here does I/O.
#pragma once

#include <algorithm>
#include <cstddef>
#include <string>
#include <vector>

#include "agent/resources/shared/options.h"
#include "common/os/subprocess.h"

namespace allstop::resources {

// The options that take no value.
inline constexpr const char* kSshSwitches = "1246AaCfGgKkMNnqsTtVvXxYy";

struct SshLine {
  // From before and after the destination.
  std::vector<Option> options;
  std::string destination;
  // The index of the command's first word.
  size_t command_at = 0;
  // Its words with spaces between them, as ssh sends it. Empty means a login shell.
  std::string command;
  // False for a tunnel, a query, a transfer that ends with its connection, and a call that is
  // followed already.
  bool starts_work = false;

  bool forks() const { return std::ranges::count(options, "f", &Option::name) > 0; }
};

SshLine ReadSshLine(const Argv& arguments);

// The options that say how to reach the machine and log in, as opposed to what to do there.
std::vector<Option> LoginOptions(const SshLine& line);

}  // namespace allstop::resources
