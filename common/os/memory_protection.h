// Keeps a daemon or a keeper running while a job eats the machine's memory.
#pragma once

namespace allstop {

// Makes this process the OOM killer's last choice, if it may, and keeps the pages that it has used
// in memory, if its limit on locked memory is infinite. Under any other limit, locking would make
// allocations fail.
void ProtectFromMemoryPressure();

// For the child of a fork, which inherits the first of those but not the second. It allocates
// nothing.
void DropMemoryProtection();

}  // namespace allstop
