#include "agent/keeper/driver/launch.h"

#include <grp.h>
#include <pwd.h>

#include "common/base/printable.h"
#include "common/model/command.h"
#include "common/os/files.h"
#include "common/os/system.h"
#include "common/os/users.h"
#include "common/part/job_socket.h"

namespace allstop::agent {
namespace {

wire::Account AccountOf(const passwd& entry) {
  std::vector<gid_t> groups;
  // Given too short a list, getgrouplist says how long it has to be.
  for (int count = 16;;) {
    groups.resize(count);
    if (getgrouplist(entry.pw_name, entry.pw_gid, groups.data(), &count) >= 0) {
      groups.resize(count);
      return MakeAccount(entry.pw_uid, entry.pw_gid, groups);
    }
  }
}

absl::StatusOr<SpawnOptions> OptionsFor(const v1::Command& given) {
  ASSIGN_OR_RETURN(const v1::Command command, Unescaped(given));
  SpawnOptions options{.argv = {command.argv().begin(), command.argv().end()}};
  Environment environment;
  for (const char* name : {"PATH", "LANG"}) {
    if (const std::string value = GetEnv(name); !value.empty()) environment[name] = value;
  }

  const std::string& user = command.user();
  const passwd* account = user.empty() ? getpwuid(geteuid()) : getpwnam(user.c_str());
  if (account == nullptr && !user.empty()) return Invalid("the node has no user ", Quote(user));
  if (command.forbid_root() && (account == nullptr ? geteuid() : account->pw_uid) == 0) {
    return Invalid("the account ", Quote(user), " is root here, which the job's owner may not be");
  }
  if (account != nullptr) {
    environment["HOME"] = account->pw_dir;
    environment["USER"] = environment["LOGNAME"] = account->pw_name;
    if (account->pw_uid != geteuid()) options.account = AccountOf(*account);
  }

  if (!command.working_directory().empty()) options.directories = {command.working_directory()};
  if (options.directories.empty() || command.working_directory_optional()) {
    if (environment.contains("HOME")) options.directories.push_back(environment["HOME"]);
    options.directories.emplace_back("/");
  }

  for (const auto& variable : command.environment()) environment[variable.first] = variable.second;
  options.environment = std::move(environment);
  return options;
}

}  // namespace

absl::StatusOr<LaunchPlan> PlanLaunch(const wire::KeeperSetup& setup) {
  LaunchPlan plan;
  ASSIGN_OR_RETURN(plan.options, OptionsFor(setup.command()));
  plan.shims = ShimsFor(*plan.options.environment);
  ASSIGN_OR_RETURN(plan.logs, OpenLogs(setup));
  plan.options.descriptors = {-1};
  for (const LogWriter& log : plan.logs) {
    ASSIGN_OR_RETURN(plan.log_ends.emplace_back(), log.OpenForJob(plan.options.account));
    plan.options.descriptors.push_back(plan.log_ends.back().get());
  }
  return plan;
}

absl::StatusOr<std::vector<LogWriter>> OpenLogs(const wire::KeeperSetup& setup) {
  std::vector<LogWriter> logs;
  for (const auto stream : {v1::LogPosition::STDOUT, v1::LogPosition::STDERR}) {
    ASSIGN_OR_RETURN(LogWriter log,
                     LogWriter::Open(setup.directory(), stream, setup.log_limit_bytes(),
                                     LogBudget(DirectoryOf(DirectoryOf(setup.directory())))));
    logs.push_back(std::move(log));
  }
  return logs;
}

wire::TrackedResources DescribeJob(const SpawnOptions& options) {
  wire::TrackedResources job;
  *job.mutable_account() = options.account.value_or(MakeAccount(geteuid(), getegid()));
  *job.mutable_exec_context() = MakeExecContext(*options.environment, options.directories[0]);
  return job;
}

}  // namespace allstop::agent
