#include "common/os/files.h"
#include "common/rpc/quota.h"
#include "common/tls/certificates.h"
#include "gmock/gmock.h"

namespace allstop {
namespace {

using ::testing::HasSubstr;

TEST(Certificate, OfTheFirstFormatIsReadWhole) {
  const absl::StatusOr<Identity> identity =
      IdentityOf(*ReadFile(ALLSTOP_FIXTURES "/format-1/user.pem"));
  ASSERT_TRUE(identity.ok()) << identity.status();
  EXPECT_EQ(identity->role, Role::kUser);
  EXPECT_EQ(identity->name, "ada");
  EXPECT_TRUE(identity->allow_root);
  EXPECT_EQ(identity->lifetime, kUsualLifetime);
}

TEST(Certificate, IsRenewedForTheSameKeyAndOnlyByItsOwnAuthority) {
  const KeyPair authority = *CreateAuthority();
  const std::string key = *CreateKey();
  const std::string expired =
      *IssueCertificate(authority, {Role::kNode, "gpu1"}, *PublicKeyOf(key), -absl::Hours(1));
  EXPECT_THAT(MessageOf(CheckMaterial({authority.certificate, expired, key})),
              HasSubstr("expired"));

  const std::string renewed = *ReissueCertificate(authority, expired, absl::Hours(3));
  EXPECT_TRUE(CheckMaterial({authority.certificate, renewed, key}).ok());
  const Identity identity = *IdentityOf(renewed);
  EXPECT_EQ(identity.holder(), "node/gpu1");
  EXPECT_EQ(identity.key_id, *KeyIdOf(*PublicKeyOf(key)));
  EXPECT_EQ(identity.expiry - identity.renew_at(), absl::Hours(2));
  EXPECT_FALSE(ReissueCertificate(*CreateAuthority(), renewed, absl::Hours(3)).ok());
}

TEST(Certificate, IsIssuedOnlyForAPublicKey) {
  for (const std::string& text : {std::string(), std::string("key"), *CreateKey()}) {
    EXPECT_FALSE(KeyIdOf(text).ok());
  }
}

TEST(Quota, AllowsABurstAndThenTheRateToEachCaller) {
  rpc::Quota quota({.requests_per_second = 10, .open_calls = 100});
  const auto admitted = [&](const char* caller, BootTime now) {
    int count = 0;
    while (quota.Charge(caller, now).ok()) ++count;
    return count;
  };
  EXPECT_EQ(admitted("a", absl::Seconds(100)), 20);
  EXPECT_EQ(admitted("b", absl::Seconds(100)), 20);
  EXPECT_EQ(admitted("a", absl::Seconds(101)), 10);
  EXPECT_EQ(admitted("a", absl::Hours(1)), 20);
}

TEST(Quota, CountsACallUntilItEndsHoweverLongThatTakes) {
  rpc::Quota quota({.open_calls = 1});
  absl::StatusOr<Subscription> call = quota.Charge("a", absl::Seconds(1));
  ASSERT_TRUE(call.ok());
  EXPECT_TRUE(absl::IsResourceExhausted(quota.Charge("a", absl::Hours(1)).status()));
  *call = {};
  EXPECT_TRUE(quota.Charge("a", absl::Hours(1)).ok());
}

}  // namespace
}  // namespace allstop
