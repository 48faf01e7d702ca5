#include "agent/daemon/driver/certificate_renewer.h"

#include "allstop/v1/access_service.pb.h"
#include "common/os/system.h"
#include "common/tls/certificates.h"

namespace allstop::agent {

CertificateRenewer::CertificateRenewer(Driver& driver, rpc::Runtime& runtime,
                                       const TlsMaterial& tls)
    : driver_(driver),
      runtime_(runtime),
      identity_(*IdentityOf(tls.certificate)),
      trusted_(AuthorityIdsOf(tls.ca)),
      latest_(BootNow() + identity_.lifetime / 3) {
  observer_ = driver_.Observe([this] { FollowAuthorities(); });
  timer_ = driver_.loop().After({}, [this] { Ask(); });
}

void CertificateRenewer::Use(const TlsMaterial& tls) {
  const Identity earlier =
      std::exchange(identity_, IdentityOf(tls.certificate).value_or(identity_));
  trusted_ = AuthorityIdsOf(tls.ca);
  driver_.set_dialer(rpc::Dialer(runtime_, tls));
  // The old CA is retired only once the head has been shown that the new certificate is on disk.
  if (identity_.authority_id != earlier.authority_id) driver_.Redial();
  earliest_ = BootNow() + identity_.lifetime / 20;
  latest_ = BootNow() + identity_.lifetime / 3;
  complaint_.clear();
  LogInfo("renewed the certificate");
  Wait();
}

bool CertificateRenewer::HasOtherAuthorities() {
  return driver_.state().link.up() && !named_.empty() &&
         (named_ != trusted_ || named_.back() != identity_.authority_id);
}

// All agents hear of a new CA at once, so they spread their calls.
void CertificateRenewer::FollowAuthorities() {
  const State& state = driver_.state();
  const Repeated<std::string>& ids = state.roster->authority_ids();
  if (!state.link.up() || std::ranges::equal(ids, named_)) return;
  named_.assign(ids.begin(), ids.end());
  if (!HasOtherAuthorities()) return;
  const absl::Duration spread =
      state.roster->withheld()
          ? absl::Minutes(5)
          : std::min(absl::Milliseconds(30) * state.roster->addresses_size(), absl::Minutes(5));
  const size_t slot = std::hash<std::string>()(state.settings.node) % 1000;
  timer_ = driver_.loop().After(spread * slot / 1000, [this] { Ask(); });
}

// In steps, since the wall clock may jump.
void CertificateRenewer::Wait() {
  const absl::Duration pause =
      std::clamp(identity_.lifetime / 20, absl::Milliseconds(250), absl::Minutes(1));
  timer_ = driver_.loop().After(pause, [this] { Ask(); });
}

void CertificateRenewer::Ask() {
  const Instant now = Now();
  if (now.boot < (MayBeDue(identity_, now.wall) ? earliest_ : latest_) && !HasOtherAuthorities()) {
    return Wait();
  }
  rpc::Heads heads(driver_.dialer(), driver_.config().heads);
  heads.timing().connect_timeout = absl::Seconds(20);
  call_ = heads.Unary<v1::RenewCertificateResponse>(
      v1::RenewCertificateRequest(), absl::Seconds(30), [this](const auto& response) {
        if (!response.ok()) return Fail(response.status());
        InBackground(
            driver_.loop(),
            [files = driver_.config().tls, renewed = *response]() -> absl::StatusOr<TlsMaterial> {
              RETURN_IF_ERROR(files.Renew(renewed.certificate(), renewed.authorities()));
              return files.Load();
            },
            [this](const absl::StatusOr<TlsMaterial>& tls) {
              tls.ok() ? Use(*tls) : Fail(tls.status());
            });
      });
}

void CertificateRenewer::Fail(const absl::Status& status) {
  if (std::exchange(complaint_, MessageOf(status)) != status.message()) {
    LogWarning("cannot renew the certificate, which expires at ",
               absl::FormatTime(identity_.expiry, absl::UTCTimeZone()), ": ", status.message());
  }
  Wait();
}

}  // namespace allstop::agent
