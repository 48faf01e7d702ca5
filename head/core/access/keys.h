#pragma once

#include <map>
#include <string>

#include "allstop/internal/v1/access.pb.h"
#include "allstop/v1/access_service.pb.h"
#include "common/base/protos.h"
#include "common/base/status.h"
#include "common/model/identity.h"
#include "common/model/records.h"
#include "common/model/stored.h"
#include "head/core/shared/state.h"

namespace allstop::head {

inline constexpr char kKeysPrefix[] = "keys/";

// The keys that each node and client has been let in with, and those that are revoked.
class Keys {
 public:
  explicit Keys(SharedState& state) : state_(state) {}

  absl::Status Load(const Records& records);

  // For a head that stands by: replaces all that it knows by the leader's records.
  void Follow(const std::map<std::string, wire::KeyRecord>& by_holder);

  // Null if the holder has no record.
  const wire::KeyRecord* Of(const std::string& holder) const;
  bool HasKey(const std::string& holder, const std::string& key_id) const;

  // Fails for a certificate that has been revoked. Any other key is put on record, so that a later
  // revocation is for good even if `allstop init` made the certificate, or the store has been lost.
  absl::Status Vet(const Identity& caller);

  absl::StatusOr<v1::ListCertificatesResponse> List(
      const v1::ListCertificatesRequest& request) const;

  // Lets in a key under the holder's name. If it is `exclusive`, all others are revoked.
  void AddKey(const std::string& holder, const std::string& key_id, bool exclusive);

  // Returns the holder's record.
  absl::StatusOr<wire::KeyRecord> RevokeCertificates(const std::string& actor,
                                                     const v1::RevokeCertificatesRequest& request);

  // Takes in the revoked keys of a record that was kept outside the store.
  void ImportRevocations(const wire::KeyRecord& kept);

  // For a node that is about to get an instance id. The machine that was another instance under its
  // name is locked out, since a fence would be taken for evidence about it. A node that is
  // connected is only having its id corrected.
  void OnInstanceNamed(Node& node, const std::string& instance_id);

 private:
  // Both add the record if it is new.
  Stored<wire::KeyRecord>& Keep(const wire::KeyRecord& record);
  wire::KeyRecord& Edit(const std::string& holder);

  SharedState& state_;
  // By holder.
  std::map<std::string, Stored<wire::KeyRecord>> keys_;
};

}  // namespace allstop::head
