#include "agent/keeper/driver/relay_pool.h"

#include <unistd.h>

#include <functional>
#include <utility>

#include "common/os/subprocess.h"
#include "common/os/system.h"
#include "common/part/engine_socket.h"
#include "common/part/job_socket.h"

namespace allstop::agent {
namespace {

// Compose has two or three connections for each service.
constexpr size_t kMostRelays = 512;

}  // namespace

void RelayPool::Start(const Fd& connection, const Peer& client, const wire::TrackedResources& job) {
  std::erase_if(relays_, [&](const ProcessId& id) { return !exempt_.roots().contains(id); });
  if (relays_.size() >= kMostRelays) std::erase_if(relays_, std::not_fn(IsAlive));
  if (relays_.size() >= kMostRelays) return;

  // The job's environment says which programs the helper runs. A job can make a set-user-ID program
  // connect, and must not get that one's rights.
  const wire::Account& account = client.caller.account();
  const bool is_job = account.uid() == job.account().uid() && account.gid() == job.account().gid();
  Environment environment = is_job ? EnvironmentOf(job.exec_context()) : Environment();
  if (is_job) environment["PATH"] = SearchPath(environment);
  for (const auto& [name, value] : setup_.job_environment()) environment[name] = value;
  environment["DOCKER_HOST"] = "unix://" + EngineSocketPath(setup_.runtime_directory());

  SpawnOptions options{
      .argv = {SiblingProgram("allstop-helper"), kRelayMode, setup_.runtime_directory()},
      .environment = std::move(environment),
      .descriptors = {connection.get()},
      .directories = {"/"}};
  if (geteuid() == 0) options.account = account;
  if (client.caller.confined()) {
    options.argv.emplace_back(kConfinedClient);
  } else if (geteuid() == 0) {
    options.mount_namespace = mounts_.Get(mounts_.Pin(client.process.pid));
  }
  if (!client.CheckIsThere().ok()) return;
  const absl::StatusOr<Child> relay = Child::Spawn(options);
  if (!relay.ok()) return;
  exempt_.Add(relay->id());
  relays_.insert(relay->id());
}

}  // namespace allstop::agent
