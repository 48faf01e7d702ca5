#pragma once

#include <memory>
#include <string>

#include "agent/daemon/driver/driver.h"

namespace allstop::agent {

// Has the head renew the agent's certificate when that is due or the CAs have changed, and
// dials with the new one. The server finds it in its file.
class CertificateRenewer {
 public:
  CertificateRenewer(Driver& driver, rpc::Runtime& runtime, const TlsMaterial& tls);

 private:
  void Use(const TlsMaterial& tls);
  bool HasOtherAuthorities();
  void FollowAuthorities();
  void Wait();
  void Ask();
  void Fail(const absl::Status& status);

  Driver& driver_;
  rpc::Runtime& runtime_;
  Identity identity_{};
  // The ids of the CAs that the agent trusts, and of those that the head has last named.
  std::vector<std::string> trusted_;
  std::vector<std::string> named_;
  // These bound the time between two renewals, whatever the wall clock says.
  BootTime earliest_;
  BootTime latest_;
  Subscription timer_;
  Subscription observer_;
  std::unique_ptr<rpc::ClientCall> call_;
  // The last failure, so that it is logged once.
  std::string complaint_;
};

}  // namespace allstop::agent
