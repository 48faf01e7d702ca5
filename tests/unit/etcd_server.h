#pragma once

#include <netinet/in.h>
#include <sys/socket.h>

#include <csignal>
#include <optional>
#include <string>

#include "common/os/process.h"
#include "common/os/subprocess.h"
#include "head/etcd/election.h"
#include "tests/unit/scratch.h"

namespace allstop {

// A real etcd of one member, on loopback, with its default limits. There is one for all tests.
class EtcdServer {
 public:
  // With a prefix of its own.
  static etcd::Client& NewClient() {
    static const EtcdServer server;
    return etcd::Client::Start({.endpoints = {server.address_},
                                .prefix = "/" + RandomHex(4) + "/",
                                .leader_lease = absl::Minutes(10)});
  }

  ~EtcdServer() {
    SendSignal(child_->pidfd(), SIGKILL);
    child_->Wait();
  }

 private:
  EtcdServer() {
    const std::string peers = "http://" + FreeAddress();
    ALLSTOP_CHECK(FindProgram("etcd").ok());
    child_ = *Child::Spawn(
        {.argv = {"etcd", "--data-dir", scratch_.path() + "/data", "--listen-client-urls",
                  "http://" + address_, "--advertise-client-urls", "http://" + address_,
                  "--listen-peer-urls", peers}});
  }

  static std::string FreeAddress() {
    sockaddr_in address{AF_INET, 0, {htonl(INADDR_LOOPBACK)}};
    socklen_t size = sizeof address;
    const Fd probe(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
    auto* general = reinterpret_cast<sockaddr*>(&address);
    ALLSTOP_CHECK(bind(probe.get(), general, size) == 0);
    ALLSTOP_CHECK(getsockname(probe.get(), general, &size) == 0);
    return absl::StrCat("127.0.0.1:", ntohs(address.sin_port));
  }

  Scratch scratch_;
  std::string address_ = FreeAddress();
  std::optional<Child> child_;
};

// Ends the term of `old_lease`, if there is one, and begins the next.
inline etcd::Term Elect(etcd::Client& client, int64_t old_lease = 0) {
  const absl::StatusOr<etcd::Candidate::Result> result =
      etcd::Candidate(client, "test", old_lease).Stand();
  ALLSTOP_CHECK(result.ok() && result->won);
  return *result->won;
}

}  // namespace allstop
