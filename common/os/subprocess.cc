#include "common/os/subprocess.h"

#include <linux/close_range.h>
#include <linux/sched.h>
#include <poll.h>
#include <sched.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <charconv>
#include <csignal>
#include <cstring>
#include <mutex>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "common/base/duration.h"
#include "common/base/printable.h"
#include "common/os/files.h"
#include "common/os/marks.h"
#include "common/os/memory_protection.h"
#include "common/os/system.h"

namespace allstop {
namespace {

constexpr char kDefaultPath[] = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

// TSan does not see a raw clone3, whose child may then wait for locks of threads that it lacks.
#ifdef ALLSTOP_TSAN
constexpr bool kTryClone3 = false;
#else
constexpr bool kTryClone3 = true;
#endif

// A child that is born in a frozen cgroup says nothing until that is thawed.
constexpr int kBirthMilliseconds = 200;

enum class Step : int {
  kAlive,
  kEntered,
  kCgroup,
  kMounts,
  kDescriptors,
  kAccount,
  kDirectory,
  kDeadline,
  kExec
};

std::atomic<int64_t> program_deadline_nanoseconds = INT64_MAX;

// The children of RunProgram. None has been reaped, so each pid is still its own.
std::mutex running_mutex;
std::set<pid_t>& Running() {
  static auto& pids = *new std::set<pid_t>;
  return pids;
}

absl::StatusOr<Child> SpawnRunning(const SpawnOptions& options) {
  const std::lock_guard lock(running_mutex);
  ASSIGN_OR_RETURN(Child child, Child::Spawn(options));
  Running().insert(child.pid());
  return child;
}

void ForgetRunning(const Child& child) {
  const std::lock_guard lock(running_mutex);
  Running().erase(child.pid());
}

void KillWithGroup(pid_t child) {
  kill(child, SIGKILL);  // It may not have its group yet.
  kill(-child, SIGKILL);
}

// What the child writes to its error pipe: kAlive at once, kEntered once it is in its directory,
// and any other only if that step fails.
struct Progress {
  Step step;
  // For kAlive the child's start ticks, for kEntered the index of the directory, and else errno.
  int64_t value;
};

// Everything that the child needs, made beforehand: after a fork it must not allocate.
struct Plan {
  std::vector<std::string> programs;
  std::vector<std::string> variables;
  std::vector<char*> argv;
  std::vector<char*> envp;
  std::vector<int> descriptors;
  Fd null;
  Fd cgroup;
};

struct Pipe {
  Fd reader;
  Fd writer;
};

absl::StatusOr<Pipe> MakePipe() {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) return ErrnoError("pipe");
  return Pipe{Fd(ends[0]), Fd(ends[1])};
}

std::vector<char*> Pointers(const std::vector<std::string>& strings) {
  std::vector<char*> pointers;
  pointers.reserve(strings.size() + 1);
  for (const std::string& string : strings) pointers.push_back(const_cast<char*>(string.c_str()));
  pointers.push_back(nullptr);
  return pointers;
}

absl::StatusOr<Plan> MakePlan(const SpawnOptions& options) {
  if (options.argv.empty()) return Invalid("the command is empty");
  const Environment environment = options.environment ? *options.environment : OwnEnvironment();
  Plan plan{.programs = Candidates(options.argv[0], environment)};
  for (const auto& [name, value] : environment) {
    plan.variables.push_back(absl::StrCat(name, "=", value));
  }
  plan.argv = Pointers(options.argv);
  plan.envp = Pointers(plan.variables);
  ASSIGN_OR_RETURN(plan.null, Open("/dev/null", O_RDWR));
  plan.descriptors = options.descriptors;
  plan.descriptors.resize(std::max<size_t>(3, plan.descriptors.size()), -1);
  std::replace(plan.descriptors.begin(), plan.descriptors.end(), -1, plan.null.get());
  if (!options.cgroup.empty()) {
    ASSIGN_OR_RETURN(plan.cgroup, Open(options.cgroup, O_RDONLY | O_DIRECTORY));
  }
  return plan;
}

// Like IdOf, but it allocates nothing. Returns 0 if /proc does not say.
int64_t OwnStartTicks() {
  std::array<char, 1024> buffer;
  const Fd file(open("/proc/self/stat", O_RDONLY));
  std::string_view stat(buffer.data(),
                        std::max<ssize_t>(read(file.get(), buffer.data(), buffer.size()), 0));
  stat.remove_prefix(stat.rfind(')') + 1);
  for (int field = 2; field < 22; ++field) stat.remove_prefix(stat.find(' ') + 1);
  int64_t ticks = 0;
  std::from_chars(stat.begin(), stat.end(), ticks);
  return ticks;
}

void Report(int errors, Step step, int64_t value) {
  const Progress progress{step, value};
  if (write(errors, &progress, sizeof progress) < 0) _exit(126);
}

[[noreturn]] void Fail(int errors, Step step) {
  const bool not_found = step == Step::kExec && errno == ENOENT;
  Report(errors, step, errno);
  _exit(not_found ? 127 : 126);
}

// Raw system calls: glibc's wrappers would wait for threads that do not exist in the child.
bool Assume(const wire::Account& who) {
  return syscall(SYS_setgroups, who.groups_size(), who.groups().data()) == 0 &&
         syscall(SYS_setresgid, who.gid(), who.gid(), who.gid()) == 0 &&
         syscall(SYS_setresuid, who.uid(), who.uid(), who.uid()) == 0;
}

// Likewise: from glibc 2.41, setting SIGABRT's action takes a lock that another thread may have
// held at the clone3. Zeros mean SIG_DFL in the kernel's structure, whatever its layout.
void ResetSignals() {
  const std::array<uint64_t, 8> by_default{};
  for (int number = 1; number < NSIG; ++number) {
    syscall(SYS_rt_sigaction, number, by_default.data(), nullptr, sizeof(uint64_t));
  }
}

[[noreturn]] void BecomeProgram(const SpawnOptions& options, Plan& plan, bool must_join,
                                int errors) {
  Report(errors, Step::kAlive, OwnStartTicks());
  DropMemoryProtection();
  if (must_join) {
    const int procs = openat(plan.cgroup.get(), "cgroup.procs", O_WRONLY | O_CLOEXEC);
    if (procs < 0 || write(procs, "0", 1) != 1) Fail(errors, Step::kCgroup);
  }
  if (options.mount_namespace >= 0 && setns(options.mount_namespace, CLONE_NEWNS) != 0) {
    Fail(errors, Step::kMounts);
  }
  setsid();
  if (options.mark != 0) SetMark(0, options.mark);

  // Move everything out of the way first, since a source may sit where another has to go.
  const int count = static_cast<int>(plan.descriptors.size());
  errors = fcntl(errors, F_DUPFD_CLOEXEC, count);
  for (int& fd : plan.descriptors) fd = fcntl(fd, F_DUPFD_CLOEXEC, count);
  for (int i = 0; i < count; ++i) {
    if (dup2(plan.descriptors[i], i) < 0) Fail(errors, Step::kDescriptors);
  }
  syscall(SYS_close_range, count, ~0U, CLOSE_RANGE_CLOEXEC);

  if (options.account && !Assume(*options.account)) Fail(errors, Step::kAccount);
  const auto enter = [](const std::string& directory) { return chdir(directory.c_str()) == 0; };
  if (!options.directories.empty()) {
    const auto entered = std::ranges::find_if(options.directories, enter);
    if (entered == options.directories.end()) Fail(errors, Step::kDirectory);
    Report(errors, Step::kEntered, entered - options.directories.begin());
  }

  ResetSignals();
  sigset_t none;
  sigemptyset(&none);
  sigprocmask(SIG_SETMASK, &none, nullptr);

  errno = ETIME;
  if (absl::ToInt64Nanoseconds(BootNow()) >= program_deadline_nanoseconds) {
    Fail(errors, Step::kDeadline);
  }
  int error = ENOENT;
  for (const std::string& program : plan.programs) {
    execve(program.c_str(), plan.argv.data(), plan.envp.data());
    if (errno != ENOENT && errno != ENOTDIR) error = errno;
  }
  errno = error;
  Fail(errors, Step::kExec);
}

// Being born in a cgroup saves the milliseconds that the kernel takes to move a process.
pid_t ForkInto(const Fd& cgroup) {
  clone_args arguments{.flags = CLONE_INTO_CGROUP,
                       .exit_signal = SIGCHLD,
                       .cgroup = static_cast<__u64>(cgroup.get())};
  return static_cast<pid_t>(syscall(SYS_clone3, &arguments, sizeof arguments));
}

// Returns false at the end of the stream.
bool ReadSome(int fd, std::string& text) {
  std::array<char, 16384> buffer;
  const ssize_t count = read(fd, buffer.data(), buffer.size());
  if (count > 0 && text.size() < RunResult::kLongest) text.append(buffer.data(), count);
  return count > 0;
}

}  // namespace

Environment OwnEnvironment() {
  Environment environment;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::pair<std::string, std::string> variable =
        absl::StrSplit(*entry, absl::MaxSplits('=', 1));
    environment.insert(variable);
  }
  return environment;
}

std::string SearchPath(const Environment& environment) {
  const auto path = environment.find("PATH");
  return path == environment.end() ? kDefaultPath : path->second;
}

std::vector<std::string> Candidates(const std::string& program, const Environment& environment) {
  if (absl::StrContains(program, '/')) return {program};
  const std::string path = SearchPath(environment);
  std::vector<std::string> candidates;
  for (const absl::string_view directory : absl::StrSplit(path, ':', absl::SkipEmpty())) {
    candidates.push_back(absl::StrCat(directory, "/", program));
  }
  return candidates;
}

void ForbidProgramsAfter(BootTime deadline) {
  program_deadline_nanoseconds = absl::ToInt64Nanoseconds(deadline);
}

void KillRunningPrograms() {
  const std::lock_guard lock(running_mutex);
  for (const pid_t pid : Running()) KillWithGroup(pid);
}

absl::StatusOr<Child> Child::Spawn(const SpawnOptions& options) {
  ASSIGN_OR_RETURN(Plan plan, MakePlan(options));
  // Old kernels and seccomp filters refuse clone3, and some kernels kill its child at birth if
  // either cgroup has ever been killed. A plain fork comes second.
  for (bool direct = kTryClone3 && plan.cgroup.valid();; direct = false) {
    ASSIGN_OR_RETURN(Pipe errors, MakePipe());
    Child child;
    child.pid_ = direct ? ForkInto(plan.cgroup) : fork();
    if (child.pid_ == 0) {
      BecomeProgram(options, plan, plan.cgroup.valid() && !direct, errors.writer.get());
    }
    if (child.pid_ < 0 && direct) continue;
    if (child.pid_ < 0) return ErrnoError("fork");
    errors.writer.Close();

    pollfd first{.fd = errors.reader.get(), .events = POLLIN};
    const bool alive = poll(&first, 1, kBirthMilliseconds) <= 0 || (first.revents & POLLIN) != 0;
    absl::StatusOr<Fd> pidfd = OpenPidfd(child.pid_);
    if (!alive || !pidfd.ok()) {
      kill(child.pid_, SIGKILL);  // Not reaped yet, so the pid is still the child's.
      child.Wait();
      if (!alive && direct) continue;
      return alive ? pidfd.status() : absl::AbortedError("the new process was killed at once");
    }
    fcntl(errors.reader.get(), F_SETFL, O_NONBLOCK);
    child.pidfd_ = *std::move(pidfd);
    child.errors_ = std::move(errors.reader);
    child.program_ = options.argv[0];
    child.directories_ = options.directories;
    return child;
  }
}

ProcessId Child::id() const {
  const uint64_t told = ReadNews().start_ticks;
  return told != 0 ? ProcessId{pid_, told} : IdOf(pid_).value_or(ProcessId{pid_});
}

int Child::Wait() const {
  int status = 0;
  if (TEMP_FAILURE_RETRY(waitpid(pid_, &status, 0)) < 0) return 125;
  return ShellExitCode(status);
}

absl::Status Child::StartError() const { return ReadNews().error; }

std::optional<std::string> Child::EnteredDirectory() const {
  const std::optional<size_t> index = ReadNews().directory;
  return index ? std::optional(directories_.at(*index)) : std::nullopt;
}

const Child::News& Child::ReadNews() const {
  for (Progress said{}; read(errors_.get(), &said, sizeof said) == sizeof said;) {
    if (said.step == Step::kAlive) news_.start_ticks = said.value;
    if (said.step == Step::kEntered) news_.directory = said.value;
    if (said.step == Step::kAlive || said.step == Step::kEntered) continue;
    std::string what = absl::StrCat("cannot run ", Quote(program_));
    if (said.step == Step::kCgroup) what = "cannot enter the cgroup";
    if (said.step == Step::kMounts) what = "cannot enter the mount namespace";
    if (said.step == Step::kAccount) what = "cannot switch to the user";
    if (said.step == Step::kDirectory) what = "cannot enter " + Quote(directories_.back());
    news_.error = absl::ErrnoToStatus(static_cast<int>(said.value), what);
  }
  return news_;
}

absl::Status RunResult::AsError(absl::string_view program) const {
  constexpr size_t kShown = 400;
  absl::string_view said = absl::StripAsciiWhitespace(errors.empty() ? output : errors);
  if (said.size() > kShown) said.remove_prefix(said.size() - kShown);
  return absl::UnavailableError(
      absl::StrCat(program, " exited with ", exit_code, said.empty() ? "" : ": ", Printable(said)));
}

absl::StatusOr<RunResult> RunProgram(const RunOptions& options) {
  Environment environment = options.environment;
  environment.merge(OwnEnvironment());
  ASSIGN_OR_RETURN(const Fd input, MemoryFile(options.input));
  ASSIGN_OR_RETURN(Pipe output, MakePipe());
  ASSIGN_OR_RETURN(Pipe errors, MakePipe());
  ASSIGN_OR_RETURN(
      const Child child,
      SpawnRunning({.argv = options.argv,
                    .environment = std::move(environment),
                    .descriptors = {input.get(), output.writer.get(), errors.writer.get()}}));
  output.writer.Close();
  errors.writer.Close();

  RunResult result;
  const BootTime deadline = BootNow() + options.timeout;
  std::array<pollfd, 3> watched = {{{.fd = output.reader.get(), .events = POLLIN},
                                    {.fd = errors.reader.get(), .events = POLLIN},
                                    {.fd = child.pidfd().get(), .events = POLLIN}}};
  auto& [out, err, exited] = watched;
  // The end is the child's exit with nothing more to read: a daemon may keep the pipes open.
  while (exited.revents == 0 || out.revents != 0 || err.revents != 0) {
    const int64_t left = absl::ToInt64Milliseconds(deadline - BootNow());
    if (left <= 0) {
      KillWithGroup(child.pid());
      ForgetRunning(child);
      // One that outlives SIGKILL stays unreaped rather than holding up the caller.
      if (poll(&exited, 1, 1000) > 0) child.Wait();
      return absl::DeadlineExceededError(
          absl::StrCat(options.argv[0], " did not finish within ", ShowDuration(options.timeout)));
    }
    if (poll(watched.data(), watched.size(), static_cast<int>(left)) < 0) continue;
    if (out.revents != 0 && !ReadSome(out.fd, result.output)) out.fd = -1;
    if (err.revents != 0 && !ReadSome(err.fd, result.errors)) err.fd = -1;
  }
  ForgetRunning(child);
  result.exit_code = child.Wait();
  RETURN_IF_ERROR(child.StartError());
  return result;
}

absl::StatusOr<std::string> FindProgram(const std::string& program) {
  for (const std::string& candidate : Candidates(program, OwnEnvironment())) {
    if (access(candidate.c_str(), X_OK) == 0) return candidate;
  }
  return absl::NotFoundError(absl::StrCat("cannot find the program ", Quote(program)));
}

}  // namespace allstop
