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
      latest_(BootNow() + identity_.lifetime / 3) {
  timer_ = driver_.loop().After({}, [this] { Ask(); });
}

void CertificateRenewer::Use(const TlsMaterial& tls) {
  identity_ = IdentityOf(tls.certificate).value_or(identity_);
  driver_.set_dialer(rpc::Dialer(runtime_, tls));
  earliest_ = BootNow() + identity_.lifetime / 20;
  latest_ = BootNow() + identity_.lifetime / 3;
  complaint_.clear();
  LogInfo("renewed the certificate");
  Wait();
}

// In steps, since the wall clock may jump.
void CertificateRenewer::Wait() {
  const absl::Duration pause =
      std::clamp(identity_.lifetime / 20, absl::Milliseconds(250), absl::Minutes(1));
  timer_ = driver_.loop().After(pause, [this] { Ask(); });
}

void CertificateRenewer::Ask() {
  const Instant now = Now();
  if (now.boot < (MayBeDue(identity_, now.wall) ? earliest_ : latest_)) return Wait();
  rpc::Heads heads(driver_.dialer(), driver_.config().heads);
  heads.timing().connect_timeout = absl::Seconds(20);
  call_ = heads.Unary<v1::RenewCertificateResponse>(
      v1::RenewCertificateRequest(), absl::Seconds(30), [this](const auto& response) {
        if (!response.ok()) return Fail(response.status());
        InBackground(
            driver_.loop(),
            [files = driver_.config().tls,
             renewed = response->certificate()]() -> absl::StatusOr<TlsMaterial> {
              RETURN_IF_ERROR(files.Renew(renewed));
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
