#include "agent/daemon/preemption/notices.h"

#include <algorithm>

#include "absl/strings/match.h"
#include "common/base/printable.h"
#include "common/config/config.h"
#include "common/metadata/metadata_service.h"
#include "common/os/system.h"
#include "common/power/json.h"

namespace allstop::power {
namespace {

using Notice = std::optional<absl::Duration>;

absl::Duration Until(absl::Time time) { return std::max(time - Now().wall, absl::ZeroDuration()); }

class AwsSource : public PreemptionSource {
 public:
  explicit AwsSource(MetadataService service) : service_(std::move(service)) {}

  absl::StatusOr<Notice> Poll() override {
    const absl::StatusOr<std::string> answer =
        service_.Get("/latest/meta-data/spot/instance-action");
    if (absl::IsNotFound(answer.status())) return Notice();
    ASSIGN_OR_RETURN(const std::string body, answer);
    ASSIGN_OR_RETURN(const Json notice, ParseJson(body));
    const std::string action = TextAt(notice, "action");
    if (action != "terminate" && action != "stop" && action != "hibernate")
      return UnexpectedMetadata(body);
    ASSIGN_OR_RETURN(const absl::Time time, TimeAt(notice, "time"));
    // More than EC2 ever gives means that this machine's clock is behind.
    return std::min(Until(time), absl::Minutes(2));
  }

 private:
  MetadataService service_;
};

class GcpSource : public PreemptionSource {
 public:
  explicit GcpSource(MetadataService service) : service_(std::move(service)) {}

  absl::StatusOr<Notice> Poll() override {
    ASSIGN_OR_RETURN(const std::string preempted,
                     service_.Get("/computeMetadata/v1/instance/preempted"));
    if (preempted == "FALSE") {
      deadline_ = kNever;
      return Notice();
    }
    if (preempted != "TRUE") return UnexpectedMetadata(preempted);
    // The notice has no time in it, so the warning counts from when it was first seen.
    const BootTime now = BootNow();
    deadline_ = std::min(deadline_, now + absl::Seconds(30));
    return std::max(deadline_ - now, absl::ZeroDuration());
  }

 private:
  MetadataService service_;
  BootTime deadline_ = kNever;
};

class AzureSource : public PreemptionSource {
 public:
  explicit AzureSource(MetadataService service) : service_(std::move(service)) {}

  absl::StatusOr<Notice> Poll() override {
    if (name_.empty()) {
      ASSIGN_OR_RETURN(name_, Get("instance/compute/name?api-version=2021-02-01&format=text"));
      if (name_.empty()) return absl::UnknownError("the metadata service gives the VM no name");
    }
    ASSIGN_OR_RETURN(const std::string body, Get("scheduledevents?api-version=2020-07-01"));
    ASSIGN_OR_RETURN(const Json document, ParseJson(body));
    if (!At(document, "Events").is_array()) return UnexpectedMetadata(body);
    Notice soonest;
    for (const Json& event : ListAt(document, "Events")) {
      if (!TakesThisVm(event)) continue;
      ASSIGN_OR_RETURN(const absl::Duration left, TimeLeft(event));
      soonest = std::min(soonest.value_or(left), left);
    }
    return soonest;
  }

 private:
  absl::StatusOr<std::string> Get(const std::string& path) const {
    return service_.Get("/metadata/" + path);
  }

  // The list also has maintenance, which may yet be called off, and the events of neighbours.
  bool TakesThisVm(const Json& event) const {
    const std::string type = TextAt(event, "EventType");
    const Json::array_t& resources = ListAt(event, "Resources");
    return (type == "Preempt" || type == "Terminate") &&
           std::any_of(resources.begin(), resources.end(), [this](const Json& name) {
             return name.is_string() && absl::EqualsIgnoreCase(name.get<std::string>(), name_);
           });
  }

  static absl::StatusOr<absl::Duration> TimeLeft(const Json& event) {
    if (TextAt(event, "EventStatus") == "Started") return absl::ZeroDuration();
    const std::string text = TextAt(event, "NotBefore");
    absl::Time time;
    if (absl::ParseTime("%a, %d %b %Y %H:%M:%S GMT", text, &time, nullptr)) return Until(time);
    return absl::UnknownError("expected a time as NotBefore, not " + Quote(text));
  }

  MetadataService service_;
  std::string name_;
};

}  // namespace

PreemptionSource::~PreemptionSource() = default;

std::shared_ptr<PreemptionSource> ReadPreemptionSource(const Config& table) {
  const std::string cloud = table.Require("cloud").Choice("cloud", CloudNames());
  const absl::StatusOr<MetadataService> service =
      MetadataService::At(cloud, table.String("url", kMetadataUrl));
  table.Check("url", service.status());
  if (!service.ok()) return nullptr;
  if (cloud == "aws") return std::make_shared<AwsSource>(*service);
  if (cloud == "gcp") return std::make_shared<GcpSource>(*service);
  if (cloud == "azure") return std::make_shared<AzureSource>(*service);
  return nullptr;
}

}  // namespace allstop::power
