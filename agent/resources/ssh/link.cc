#include "agent/resources/ssh/link.h"

#include <fcntl.h>
#include <netdb.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <functional>
#include <set>
#include <utility>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "agent/resources/shared/cli.h"
#include "common/os/files.h"
#include "common/part/far_side.h"

namespace allstop::resources {
namespace {

Argv Joined(std::initializer_list<Argv> lists) {
  Argv all;
  for (const Argv& list : lists) all.insert(all.end(), list.begin(), list.end());
  return all;
}

// The job's way to the machine, without what it wants done there. Of two -o for one keyword, ssh
// takes the first.
Argv RouteOf(const SshLine& line, const SshConfig& config) {
  Argv route = {"-T", "-oClearAllForwardings=yes", "-oPermitLocalCommand=no", "-oTunnel=no"};
  // Older releases refuse this keyword.
  if (config.contains("forkafterauthentication"))
    route.emplace_back("-oForkAfterAuthentication=no");
  for (const Option& option : LoginOptions(line)) {
    route.push_back("-" + option.name);
    if (absl::StrContains(kSshSwitches, option.name)) continue;
    const bool is_path = In(option.name, "F i") && Exists(option.value);
    route.push_back(is_path ? AbsolutePath(option.value) : option.value);
  }
  route.push_back(line.destination);
  return route;
}

bool HasMaster(const std::string& path) {
  sockaddr_un address{.sun_family = AF_UNIX};
  path.copy(address.sun_path, sizeof address.sun_path - 1);
  const Fd client(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  return !path.empty() &&
         connect(client.get(), reinterpret_cast<sockaddr*>(&address), sizeof address) == 0;
}

// Returns what the program has written to its standard error. Only one that `may_prompt` keeps this
// process's terminal, which a jump host would ask on whatever the options say.
absl::StatusOr<std::string> RunForLog(Argv argv, bool may_prompt) {
  const Fd log(memfd_create("ssh-log", MFD_CLOEXEC | MFD_ALLOW_SEALING));
  if (!log.valid() || fcntl(log.get(), F_SETFL, O_APPEND) != 0) return ErrnoError("memfd_create");
  std::vector<char*> words;
  for (std::string& word : argv) words.push_back(word.data());
  words.push_back(nullptr);
  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_adddup2(&files, log.get(), STDERR_FILENO);
  posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  posix_spawn_file_actions_addopen(&files, STDOUT_FILENO, "/dev/null", O_WRONLY, 0);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  // A master that ignored the polite signal, as the job may, would hold the part up until the kill.
  sigset_t signals;
  sigemptyset(&signals);
  posix_spawnattr_setsigmask(&attributes, &signals);
  sigaddset(&signals, SIGTERM);
  posix_spawnattr_setsigdefault(&attributes, &signals);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF |
                                            (may_prompt ? 0 : POSIX_SPAWN_SETSID));
  pid_t child = 0;
  const int error = posix_spawn(&child, words[0], &files, &attributes, words.data(), environ);
  posix_spawn_file_actions_destroy(&files);
  posix_spawnattr_destroy(&attributes);
  if (error != 0) return absl::ErrnoToStatus(error, "cannot run " + argv[0]);
  TEMP_FAILURE_RETRY(waitpid(child, nullptr, 0));
  fcntl(log.get(), F_ADD_SEALS, F_SEAL_GROW);  // The master would go on logging for weeks.
  lseek(log.get(), 0, SEEK_SET);
  return ReadAll(log.get());
}

struct Login {
  bool succeeded = false;
  // A password, a passphrase or the word to trust a host key might help.
  bool wants_prompt = false;
  bool forced_command = false;
  // What ssh would have printed about a failure.
  std::string said;
};

Login ReadLog(absl::string_view log) {
  Login login;
  for (const absl::string_view line : absl::StrSplit(log, '\n', absl::SkipEmpty())) {
    const auto has = [&](absl::string_view text) { return absl::StrContains(line, text); };
    login.succeeded |= absl::StartsWith(line, "Authenticated to ");
    if (absl::StartsWith(line, "debug1: Remote: ")) {
      login.forced_command |= (has("key options:") && has(" command")) || has("Forced command");
    } else if (!absl::StartsWith(line, "debug") && !absl::StartsWith(line, "OpenSSH_") &&
               !absl::StartsWith(line, "Warning: Permanently added")) {
      login.wants_prompt |= has("Permission denied") || has("Host key verification failed");
      absl::StrAppend(&login.said, line, "\n");
    }
  }
  return login;
}

// Any command would set off a forced one. A request for a subsystem that does not exist runs
// nothing, and by the time it is refused the server has told of the key's options.
absl::StatusOr<Login> LogIn(const std::string& ssh, const Argv& route, const Argv& master,
                            bool may_prompt) {
  const Argv options = {"-s", "-E", "/dev/stderr", "-oLogLevel=DEBUG1", "-oControlMaster=auto"};
  const Argv batch = may_prompt ? Argv() : Argv{"-oBatchMode=yes"};
  // This comes after the job's options, which may ask for another interval.
  const Argv last = {"-oServerAliveInterval=40", "allstop"};
  ASSIGN_OR_RETURN(const std::string log,
                   RunForLog(Joined({{ssh}, options, batch, master, route, last}), may_prompt));
  return ReadLog(log);
}

// Such a name, as a cluster's login nodes share, may lead to another machine with each login.
bool HasSeveralAddresses(const SshConfig& config) {
  if (config.contains("proxyjump") || config.contains("proxycommand")) return false;
  const addrinfo hints{.ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (getaddrinfo(config.at("hostname").c_str(), nullptr, &hints, &found) != 0) return false;
  std::set<int> families;
  bool several = false;
  for (const addrinfo* one = found; one != nullptr; one = one->ai_next) {
    several |= !families.insert(one->ai_family).second;
  }
  freeaddrinfo(found);
  return several;
}

// Longer than the time between two renewals, which therefore keep the master.
Argv OwnMaster(const std::string& path) { return {"-S", path, "-oControlPersist=300"}; }

}  // namespace

absl::StatusOr<SshConfig> ReadSshConfig(const std::string& ssh, const Argv& arguments) {
  ASSIGN_OR_RETURN(const std::string output, Cli({ssh, "-G"}).Ask(arguments));
  SshConfig config;
  for (const absl::string_view line : absl::StrSplit(output, '\n')) {
    config.insert(
        std::pair<std::string, std::string>(absl::StrSplit(line, absl::MaxSplits(' ', 1))));
  }
  if (!config.contains("hostname")) return Refused(ssh, " is not OpenSSH");
  return config;
}

absl::StatusOr<SshLink> OpenSshLink(const std::string& ssh, const SshLine& line,
                                    const SshConfig& config, const std::string& runtime_directory) {
  const Argv route = RouteOf(line, config);
  const size_t hash = std::hash<std::string>()(runtime_directory + absl::StrJoin(route, "\n"));
  SshLink link{.key = absl::StrCat(absl::Hex(hash, absl::kZeroPad16))};
  ASSIGN_OR_RETURN(const std::string directory, SshDirectory());
  const std::string unprompted = absl::StrCat(directory, "/", link.key);
  const std::string prompted = unprompted + "-prompted";
  std::string jobs_own = Variable(config, "controlpath");
  if (!jobs_own.empty()) jobs_own = AbsolutePath(jobs_own);
  const auto through = [&](const std::string& path) {
    const Argv options = {ssh, "-S", path, "-oControlMaster=no", "-oBatchMode=yes"};
    link.program = Joined({options, route});
    if (path == prompted || (path == unprompted && HasSeveralAddresses(config))) {
      link.options_for_job = {"-S", path, "-oControlMaster=no"};
    }
    return link;
  };

  ASSIGN_OR_RETURN(const Fd lock, LockInSshDirectory(directory, unprompted));
  for (const std::string& path : {unprompted, prompted, jobs_own}) {
    if (HasMaster(path)) return through(path);
  }
  std::string path = unprompted;
  ASSIGN_OR_RETURN(Login login, LogIn(ssh, route, OwnMaster(path), /*may_prompt=*/false));
  if (!login.succeeded && login.wants_prompt && Variable(config, "batchmode") != "yes") {
    // A job that keeps a master of its own counts on it for its later calls, such as those of scp.
    const bool keeps_one = !jobs_own.empty() && Variable(config, "controlpersist") != "no";
    path = keeps_one ? jobs_own : prompted;
    const Argv master =
        keeps_one ? Argv{"-S", path, "-oControlPersist=" + Variable(config, "controlpersist")}
                  : OwnMaster(path);
    ASSIGN_OR_RETURN(login, LogIn(ssh, route, master, /*may_prompt=*/true));
  }
  if (!login.succeeded) return absl::UnavailableError(login.said);
  link.forced_command = login.forced_command;
  // A later call would take the master for proof that the machine may be asked.
  if (link.forced_command) Cli(through(path).program).Run({"-O", "exit"}).IgnoreError();
  return through(path);
}

}  // namespace allstop::resources
