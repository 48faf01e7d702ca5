#pragma once

#include "allstop/v1/access_service.pb.h"
#include "common/base/aging_clock.h"
#include "common/os/background.h"
#include "common/rpc/server.h"
#include "head/api/enrollment_port.h"
#include "head/config/config.h"
#include "head/driver/driver.h"

namespace allstop::head {

// Serves AccessService and EnrollmentService, and keeps the head's own certificate fresh.
class AccessApi {
 public:
  AccessApi(rpc::Server& server, Driver& driver, const HeadConfig& config);

  // Opens the port for enrollment, if the head has the CA's key.
  absl::Status Start();

  // Stores the tokens of `allstop init` and the revocations beside the CA, for a driver that has
  // just started.
  void ImportTokens();

 private:
  absl::Status CheckHasAuthority() const;
  void RenewOwnCertificate();

  // Takes in the tokens of `allstop init`, and has the files of obsolete ones removed.
  void Import(const std::vector<wire::TokenRecord>& files);
  void Import(const std::vector<wire::KeyRecord>& files);
  absl::Status Revoke(const rpc::Call& call, const v1::RevokeCertificatesRequest& request);
  // A standby head has its own copy of the files, and the leader cannot remove those.
  void FollowLeadersTokens();
  // Removes a token's file, if there is one, and then ends the call if `answer` fails.
  absl::Status AfterRemoving(const std::string& token_id, const rpc::Call& call,
                             std::function<absl::Status(const absl::Status&)> answer);

  // Takes in the tokens of `allstop init`, and then ends the call if `handle` fails.
  absl::Status WithAllTokens(const rpc::Call& call, std::function<absl::Status()> handle);

  absl::Status CreateToken(const rpc::Call& call, const v1::CreateTokenRequest& request);
  absl::Status Renew(const rpc::Call& call);
  // `checked` is what the provider has been asked about so far, and `unconfirmed` its verdict.
  absl::Status Enroll(const rpc::Call& call, const v1::EnrollRequest& request,
                      const std::string& checked = "", bool unconfirmed = false);

  rpc::Server& server_;
  Driver& driver_;
  const HeadConfig& config_;
  EnrollmentPort enrollment_;
  AgingClock clock_;
  Subscription renewal_;
  Subscription next_token_look_;
  // The calls that wait for a look at the tokens on disk.
  std::vector<Task> awaiting_tokens_;
  int confirmations_ = 0;
};

}  // namespace allstop::head
