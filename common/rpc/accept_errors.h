// gRPC 1.51 stops listening for good after any error from accept (CVE-2023-4785), which a stranger
// can cause by opening connections until no descriptor is left. Where gRPC is linked statically,
// the linker sends its calls here, and it never sees such an error.
#pragma once

namespace allstop::rpc {

// Sets aside the descriptor with which connections are turned away when no other is left.
void ReserveDescriptorForAccept();

}  // namespace allstop::rpc
