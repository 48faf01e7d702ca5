// Allstop's own connection to a machine on which a job runs commands.
//
// It is an ssh master, made with the job's options before the job's first command there. Questions
// and orders then need no further login, so they still work when a password would be needed or a
// key has expired. The keeper treats it like any other master, and ends it after the part.
#pragma once

#include <map>
#include <string>

#include "agent/resources/ssh/command_line.h"
#include "common/base/status.h"
#include "common/os/subprocess.h"

namespace allstop::resources {

// What `ssh -G` prints for a command line, by keyword.
using SshConfig = std::map<std::string, std::string>;

// Fails if the program is not OpenSSH, or does not accept the arguments.
absl::StatusOr<SshConfig> ReadSshConfig(const std::string& ssh, const Argv& arguments);

struct SshLink {
  // Runs the remote command that is put after it. It logs in afresh if the master has gone, but
  // never prompts. Its last word is the destination.
  Argv program;
  // The same for all links of one part that lead to one account in one way.
  std::string key;
  // To go before the job's own arguments. They make the job's command use the master too, if
  // another login would prompt again, or might lead to another machine.
  Argv options_for_job;
  // The server runs a fixed command for this key, so it must not be asked anything.
  bool forced_command = false;
};

// Logs in, unless a master is there. UNAVAILABLE means that this has failed, and the message is
// what ssh has said.
absl::StatusOr<SshLink> OpenSshLink(const std::string& ssh, const SshLine& line,
                                    const SshConfig& config, const std::string& runtime_directory);

}  // namespace allstop::resources
