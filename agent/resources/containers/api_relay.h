// Containers are marked where they are made, at the engine's API, so the client does not matter. A
// relay is a process that carries one connection to the engine, with the rights of the account that
// has made it. It holds back each request that starts something until the keepers have that on
// record, and passes all else through.
#pragma once

#include "agent/resources/containers/tracking.h"
#include "agent/resources/shared/shim_call.h"
#include "common/os/fd.h"
#include "common/os/process.h"

namespace allstop::resources {

// The client if it is an engine's CLI or Compose, or the outermost of those that it runs under.
// Empty if it is any other program.
ProcessId CliBehind(pid_t client, bool with_sudo);

// Returns when the connection is over. `call` has the parts, with nothing attached yet.
void RelayConnection(Fd connection, const ShimCall& call, const Engine& engine);

// The engine that a client without a command line of `docker` reaches, given its `options` and this
// process's environment.
Engine EngineOfOtherClients(const Argv& options);

// A job may be signalled in any way, and a relay has to last as long as its client.
void IgnoreAllSignals();

}  // namespace allstop::resources
