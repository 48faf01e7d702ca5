#include "agent/daemon/preemption/notices.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/strip.h"
#include "agent/daemon/preemption/http.h"
#include "common/base/printable.h"
#include "common/config/config.h"
#include "common/os/system.h"
#include "common/power/json.h"

namespace allstop::power {
namespace {

using Notice = std::optional<absl::Duration>;

// The same in all three clouds. A name would add DNS to what can fail.
constexpr char kMetadataUrl[] = "http://169.254.169.254";

absl::Status Unexpected(const std::string& answer) {
  return absl::UnknownError("the metadata service answered " + Quote(answer));
}

absl::StatusOr<std::string> BodyOf(const absl::StatusOr<HttpResponse>& response) {
  RETURN_IF_ERROR(response.status());
  if (response->code != 200) return Unexpected(absl::StrCat(response->code, " ", response->body));
  return std::string(absl::StripAsciiWhitespace(response->body));
}

absl::Duration Until(absl::Time time) { return std::max(time - Now().wall, absl::ZeroDuration()); }

class AwsSource : public PreemptionSource {
 public:
  explicit AwsSource(std::string url) : url_(std::move(url)) {}

  absl::StatusOr<Notice> Poll() override {
    const absl::StatusOr<HttpResponse> response =
        Fetch({.url = url_ + "/latest/meta-data/spot/instance-action", .headers = TokenHeader()});
    if (response.ok() && response->code == 404) return Notice();
    ASSIGN_OR_RETURN(const std::string body, BodyOf(response));
    ASSIGN_OR_RETURN(const Json notice, ParseJson(body));
    const std::string action = TextAt(notice, "action");
    if (action != "terminate" && action != "stop" && action != "hibernate") return Unexpected(body);
    ASSIGN_OR_RETURN(const absl::Time time, TimeAt(notice, "time"));
    // More than EC2 ever gives means that this machine's clock is behind.
    return std::min(Until(time), absl::Minutes(2));
  }

 private:
  // None, for IMDSv1, if no token can be had. Beyond the hop limit its answer never arrives.
  std::vector<std::string> TokenHeader() const {
    const absl::StatusOr<std::string> token =
        BodyOf(Fetch({.method = "PUT",
                      .url = url_ + "/latest/api/token",
                      .headers = {"X-aws-ec2-metadata-token-ttl-seconds: 60", "Content-Length: 0"},
                      .timeout = absl::Seconds(1)}));
    if (!token.ok() || !std::all_of(token->begin(), token->end(), absl::ascii_isgraph)) return {};
    return {"X-aws-ec2-metadata-token: " + *token};
  }

  std::string url_;
};

class GcpSource : public PreemptionSource {
 public:
  explicit GcpSource(std::string url) : url_(std::move(url)) {}

  absl::StatusOr<Notice> Poll() override {
    ASSIGN_OR_RETURN(const std::string preempted,
                     BodyOf(Fetch({.url = url_ + "/computeMetadata/v1/instance/preempted",
                                   .headers = {"Metadata-Flavor: Google"}})));
    if (preempted == "FALSE") {
      deadline_ = kNever;
      return Notice();
    }
    if (preempted != "TRUE") return Unexpected(preempted);
    // The notice has no time in it, so the warning counts from when it was first seen.
    const BootTime now = BootNow();
    deadline_ = std::min(deadline_, now + absl::Seconds(30));
    return std::max(deadline_ - now, absl::ZeroDuration());
  }

 private:
  std::string url_;
  BootTime deadline_ = kNever;
};

class AzureSource : public PreemptionSource {
 public:
  explicit AzureSource(std::string url) : url_(std::move(url)) {}

  absl::StatusOr<Notice> Poll() override {
    if (name_.empty()) {
      ASSIGN_OR_RETURN(name_, Get("instance/compute/name?api-version=2021-02-01&format=text"));
      if (name_.empty()) return absl::UnknownError("the metadata service gives the VM no name");
    }
    ASSIGN_OR_RETURN(const std::string body, Get("scheduledevents?api-version=2020-07-01"));
    ASSIGN_OR_RETURN(const Json document, ParseJson(body));
    if (!At(document, "Events").is_array()) return Unexpected(body);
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
    return BodyOf(Fetch({.url = url_ + "/metadata/" + path, .headers = {"Metadata: true"}}));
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

  std::string url_;
  std::string name_;
};

}  // namespace

PreemptionSource::~PreemptionSource() = default;

std::shared_ptr<PreemptionSource> ReadPreemptionSource(const Config& table) {
  const std::string cloud = table.Require("cloud").Choice("cloud", {"aws", "gcp", "azure"});
  const std::string url(absl::StripSuffix(table.String("url", kMetadataUrl), "/"));
  if (!absl::StartsWith(url, "http://") && !absl::StartsWith(url, "https://")) {
    table.Check("url", Invalid("expected a URL that starts with http:// or https://"));
  }
  if (cloud == "aws") return std::make_shared<AwsSource>(url);
  if (cloud == "gcp") return std::make_shared<GcpSource>(url);
  if (cloud == "azure") return std::make_shared<AzureSource>(url);
  return nullptr;
}

}  // namespace allstop::power
