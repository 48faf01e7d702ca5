// What gRPC has no settings for. Where it is linked statically, the linker sends its calls of
// accept, and some of its calls of OpenSSL, here.
#pragma once

namespace allstop::rpc {

// Sets aside the descriptor with which connections are turned away when no other is left.
void ReserveDescriptorForAccept();

}  // namespace allstop::rpc
