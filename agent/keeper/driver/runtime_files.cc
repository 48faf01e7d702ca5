#include "agent/keeper/driver/runtime_files.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "common/os/files.h"
#include "common/os/packet_socket.h"
#include "common/os/system.h"
#include "common/part/engine_socket.h"
#include "common/part/files.h"

namespace allstop::agent {
namespace {

// False if there is no such file.
bool Touch(const std::string& path) {
  return utimensat(AT_FDCWD, path.c_str(), nullptr, AT_SYMLINK_NOFOLLOW) == 0;
}

absl::StatusOr<Fd> Guard(const std::string& path) {
  if (!Exists(DirectoryOf(path))) RETURN_IF_ERROR(Guard(DirectoryOf(path)).status());
  RETURN_IF_ERROR(MakeDirectories(path));
  ASSIGN_OR_RETURN(Fd directory, Open(path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW));
  // Anyone can take a name in /tmp once it is free.
  struct stat about {};
  if (fstat(directory.get(), &about) != 0 || about.st_uid != geteuid()) {
    return Refused(path, " is another user's");
  }
  if (fchmod(directory.get(), 0711) != 0) return ErrnoError("chmod " + path);
  futimens(directory.get(), nullptr);
  flock(directory.get(), LOCK_SH | LOCK_NB);
  return directory;
}

// Bash reads the file that BASH_ENV names after a login shell's profiles, which set PATH afresh.
// Like bash itself, it expands the job's own value of that variable. The last line restores $_, by
// which scripts tell whether they are sourced. Activating a virtual or conda environment puts its
// programs before the shims, and ends with `hash -r`.
constexpr char kBashEnv[] = R"({
  ALLSTOP_LAST_WORD=$_
  [[ -z ${ALLSTOP_BASH_ENV-} ]] || eval "ALLSTOP_SCRIPT=\"$ALLSTOP_BASH_ENV\""
  hash() {
    { [[ $* != -r ]] || PATH=$("${BASH_SOURCE%/*}/login-path" || printf %s "$PATH"); } 2>/dev/null
    builtin hash "$@"
  }
  ! shopt -q login_shell || hash -r
} 2>/dev/null
{ [[ ! -r ${ALLSTOP_SCRIPT-} ]]; } 2>/dev/null || . "$ALLSTOP_SCRIPT"
{ : "$ALLSTOP_LAST_WORD"; } 2>/dev/null
)";

absl::Status LinkToHelper(const std::string& path) {
  if (symlink(SiblingProgram("allstop-helper").c_str(), path.c_str()) == 0 || errno == EEXIST) {
    return absl::OkStatus();
  }
  return ErrnoError("symlink " + path);
}

absl::Status StockForLoginShells(const std::string& directory) {
  const std::string program = absl::StrCat(directory, "/", kLoginPathProgram);
  if (!Touch(program)) RETURN_IF_ERROR(LinkToHelper(program));
  const std::string script = BashEnvPath(directory);
  if (Touch(script)) return absl::OkStatus();
  RETURN_IF_ERROR(ReplaceFile(script, kBashEnv, 0644, Durability::kUntilReboot));
  return chmod(script.c_str(), 0644) == 0 ? absl::OkStatus() : ErrnoError("chmod " + script);
}

absl::Status Stock(const std::string& directory, const std::set<std::string>& shims,
                   RuntimeFiles& files) {
  ASSIGN_OR_RETURN(Fd outer, Guard(directory));
  files.directories.push_back(std::move(outer));
  if (shims.empty()) return absl::OkStatus();
  ASSIGN_OR_RETURN(Fd inner, Guard(ShimDirectory(directory)));
  files.directories.push_back(std::move(inner));
  for (const std::string& program : shims) {
    const std::string path = absl::StrCat(ShimDirectory(directory), "/", program);
    if (Touch(path)) continue;
    RETURN_IF_ERROR(LinkToHelper(path));
    files.made_shims = true;
  }
  return absl::OkStatus();
}

absl::Status StockEngineSocket(const std::string& directory, const RuntimeFiles::Engine& engine,
                               RuntimeFiles& files) {
  const std::string path = EngineSocketPath(directory);
  if (DirectoryOf(path) != directory) RETURN_IF_ERROR(Stock(DirectoryOf(path), {}, files));
  RETURN_IF_ERROR(WriteOrigin(path, *engine.origin));
  if (engine.has_listener && Touch(path)) return absl::OkStatus();
  ASSIGN_OR_RETURN(Fd listener, BindStream(path));
  if (chmod(path.c_str(), 0666) != 0 || fcntl(listener.get(), F_SETFL, O_NONBLOCK) != 0 ||
      listen(listener.get(), SOMAXCONN) != 0) {
    return ErrnoError("listen on " + path);
  }
  files.engine_listener = std::move(listener);
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<RuntimeFiles> RuntimeFiles::Make(const std::string& directory,
                                                const std::string& spare,
                                                const std::set<std::string>& shims,
                                                bool has_listener, const Engine& engine) {
  RuntimeFiles files;
  RETURN_IF_ERROR(Stock(directory, shims, files));
  // A full disk must not keep a job from starting, and a bypassed shim is met by the ladder.
  StockForLoginShells(directory).IgnoreError();
  files.has_spare = !spare.empty() && !shims.empty() && Exists(DirectoryOf(spare)) &&
                    Stock(spare, shims, files).ok();
  // A shim waits for the job socket, and then has to find the engine socket's origin.
  if (engine.origin) files.engine_status = StockEngineSocket(directory, engine, files);
  const std::string path = JobSocketPath(directory);
  if (!has_listener || !Touch(path)) {
    ASSIGN_OR_RETURN(files.listener, ListenForPackets(path));
    if (chmod(path.c_str(), 0666) != 0) return ErrnoError("chmod " + path);
  }
  for (const Fd& one : files.directories) fcntl(one.get(), F_NOTIFY, DN_DELETE | DN_MULTISHOT);
  return files;
}

}  // namespace allstop::agent
