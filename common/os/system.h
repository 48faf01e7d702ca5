// What this machine and this process can say about themselves.
#pragma once

#include <string>

#include "common/base/time.h"

namespace allstop {

inline constexpr char kKernelBootIdFile[] = "/proc/sys/kernel/random/boot_id";

BootTime BootNow();
Instant Now();

// For the clock ticks since boot in which /proc gives a process's start.
BootTime TimeOfTicks(uint64_t ticks);

// `bytes` random bytes, in hexadecimal.
std::string RandomHex(int bytes);

std::string HostName();

// Empty if the variable is not set.
std::string GetEnv(const char* name);

// Whether this process ignores the signal, as it does SIGHUP under nohup.
bool IsIgnored(int signal);

// Empties what /proc shows as this process's environment, which otherwise stays as it is. CI
// runners end a step by killing every process that shows one of their variables. Call it before any
// thread.
void HideEnvironment();

// The path of another Allstop program. They are installed side by side.
std::string SiblingProgram(const std::string& name);

// For programs that hold a connection per node.
void RaiseDescriptorLimit();

// How many descriptors this process may have open.
size_t DescriptorLimit();

}  // namespace allstop
