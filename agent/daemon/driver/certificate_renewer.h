#pragma once

#include <memory>
#include <string>

#include "agent/daemon/driver/driver.h"

namespace allstop::agent {

// Has the head renew the agent's certificate when that is due, and dials with the new one. The
// server finds it in its file.
class CertificateRenewer {
 public:
  CertificateRenewer(Driver& driver, rpc::Runtime& runtime, const TlsMaterial& tls);

 private:
  void Use(const TlsMaterial& tls);
  void Wait();
  void Ask();
  void Fail(const absl::Status& status);

  Driver& driver_;
  rpc::Runtime& runtime_;
  Identity identity_{};
  // These bound the time between two renewals, whatever the wall clock says.
  BootTime earliest_;
  BootTime latest_;
  Subscription timer_;
  std::unique_ptr<rpc::ClientCall> call_;
  // The last failure, so that it is logged once.
  std::string complaint_;
};

}  // namespace allstop::agent
