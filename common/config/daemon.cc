#include "common/config/daemon.h"

#include <sys/socket.h>
#include <sys/un.h>

#include <csignal>
#include <cstdlib>
#include <iostream>

#include "CLI/CLI.hpp"
#include "common/base/version.h"
#include "common/os/background.h"
#include "common/os/log.h"
#include "common/os/memory_protection.h"
#include "common/os/stall_watch.h"
#include "common/os/system.h"

namespace allstop {

void NotifySystemd(absl::string_view news) {
  std::string path = GetEnv("NOTIFY_SOCKET");
  sockaddr_un address{.sun_family = AF_UNIX};
  if (path.empty() || path.size() >= sizeof address.sun_path) return;
  if (path[0] == '@') path[0] = '\0';  // The abstract namespace.
  path.copy(address.sun_path, path.size());
  const Fd socket(::socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  sendto(socket.get(), news.data(), news.size(), MSG_DONTWAIT,
         reinterpret_cast<sockaddr*>(&address), offsetof(sockaddr_un, sun_path) + path.size());
}

void RunDaemon(int argc, char** argv, const DaemonInfo& info,
               const std::function<absl::Status(EventLoop&, const DaemonFlags&)>& run) {
  DaemonFlags flags;
  CLI::App app(info.summary, info.name);
  app.set_version_flag("--version", absl::StrCat(info.name, " ", ReleaseName()));
  app.add_option("-c,--config", flags.config_path, "The TOML config file")->required();
  app.add_flag("--check-config", flags.check_config, "Check the config file, and exit");
  if (info.can_power_off) {
    // How a keeper reaches the node's provider. Not for people, so hidden from the help.
    CLI::Option* instance = app.add_option("--instance", flags.instance_id)->group("");
    app.add_option("--power-off", flags.power_off)
        ->check(CLI::IsMember({"stop", "terminate", "reboot"}))
        ->needs(instance)
        ->group("");
  }
  if (info.is_head) {
    app.add_option("--backup", flags.backup)->group("");
    app.add_option("--restore", flags.restore)->group("");
    app.add_flag("--replace", flags.replace)->group("");
    app.add_flag("--serve-enrollment", flags.serve_enrollment)->group("");
  }
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    std::exit(app.exit(error) == 0 ? 0 : 2);
  }

  (void)std::signal(SIGPIPE, SIG_IGN);
  (void)std::signal(SIGXFSZ, SIG_IGN);
  (void)std::signal(SIGCHLD, SIG_DFL);  // If it was ignored, children would leave no status.
  RaiseDescriptorLimit();
  EventLoop loop;
  [[maybe_unused]] const Subscription signals =
      loop.OnSignals({SIGTERM, SIGINT, SIGHUP}, [&loop](int signal) {
        if (signal != SIGHUP) return loop.Stop();
        LogInfo("ignoring SIGHUP; a change to the config file takes a restart");
      });
  ReserveThread();
  const absl::Status status = run(loop, flags);
  FlushLog();
  if (!status.ok()) std::cerr << info.name << ": " << status.message() << '\n';
  if (status.ok() && flags.check_config) std::cout << flags.config_path << " is valid" << std::endl;
  std::_Exit(status.ok() ? 0 : 1);
}

void Serve(EventLoop& loop, const Task& last) {
  ProtectFromMemoryPressure();
  NotifySystemd("READY=1");
  {
    const Subscription stalls = WatchForStalls(loop);
    loop.Run();
  }
  LogInfo("stopping; running jobs go on for as long as their lease does");
  if (last) last();
  FlushLog();
  std::_Exit(0);
}

}  // namespace allstop
