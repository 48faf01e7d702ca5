#include "agent/resources/ray/dashboard.h"

#include <algorithm>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "absl/strings/strip.h"
#include "agent/resources/shared/options.h"
#include "common/base/printable.h"
#include "common/http/http_call.h"
#include "google/protobuf/util/json_util.h"

namespace allstop::resources {
namespace {

using google::protobuf::Struct;

// Ray lists no more than this at once.
constexpr int kLongestList = 10000;

template <typename T>
absl::StatusOr<T> FromJson(const std::string& text) {
  T message;
  google::protobuf::util::JsonParseOptions options;
  options.ignore_unknown_fields = true;
  if (google::protobuf::util::JsonStringToMessage(text, &message, options).ok()) return message;
  return Refused("Ray has answered with JSON that Allstop cannot read");
}

std::string ToJson(const Message& message) {
  std::string text;
  return google::protobuf::util::MessageToJsonString(message, &text).ok() ? text : "";
}

// A null value if there is none.
const google::protobuf::Value& Member(const Struct& object, const std::string& name) {
  const auto found = object.fields().find(name);
  return found == object.fields().end() ? google::protobuf::Value::default_instance()
                                        : found->second;
}

// Users choose submission ids freely.
std::string JobPath(const std::string& id) {
  std::string path = "/api/jobs/";
  for (const char c : id) {
    path += absl::ascii_isalnum(c) ? std::string(1, c)
                                   : absl::StrFormat("%%%02X", static_cast<unsigned char>(c));
  }
  return path;
}

std::string Filter(const std::string& key, const std::string& value) {
  return absl::StrCat("&filter_keys=", key, "&filter_predicates=%3D&filter_values=", value);
}

std::string OfJob(const std::string& job_id) { return Filter("job_id", job_id); }

std::string AuthToken() {
  if (!In(absl::AsciiStrToLower(GetEnv("RAY_AUTH_MODE")), "token k8s")) return "";
  std::string token = GetEnv("RAY_AUTH_TOKEN");
  const std::string path = GetEnv("RAY_AUTH_TOKEN_PATH");
  if (token.empty()) {
    token = ReadFile(path.empty() ? GetEnv("HOME") + "/.ray/auth_token" : path).value_or("");
  }
  return std::string(absl::StripAsciiWhitespace(token));
}

// Only ray knows how to get from any other address, or from none, to a URL. It prints that before
// it finds out that there is no such job.
absl::StatusOr<std::string> AskForUrl(const std::string& ray, const std::string& address) {
  Argv argv = {ray, "job", "status", "--log-color=false", "allstop-check"};
  if (!address.empty()) argv.push_back("--address=" + address);
  ASSIGN_OR_RETURN(const RunResult result,
                   RunProgram({.argv = argv, .timeout = absl::Seconds(20)}));
  const std::string said = result.output + result.errors;
  const size_t url = said.find("http", said.find("Job submission server address"));
  if (url == std::string::npos) return result.AsError("ray");
  return said.substr(url, said.find_first_of(" \n\x1b", url) - url);
}

}  // namespace

absl::StatusOr<wire::RayServer> FindRayServer(const std::string& ray, wire::RayServer given) {
  std::set<std::string> addresses = {given.url(), GetEnv("RAY_API_SERVER_ADDRESS"),
                                     GetEnv("RAY_ADDRESS")};
  addresses.erase("");
  std::string url = addresses.size() == 1 ? *addresses.begin() : "";
  if (!url.starts_with("http://") && !url.starts_with("https://")) {
    ASSIGN_OR_RETURN(url, AskForUrl(ray, given.url()));
  }
  given.set_url(std::string(absl::StripSuffix(url, "/")));
  if (given.headers().empty()) given.set_headers(GetEnv("RAY_JOB_HEADERS"));
  ASSIGN_OR_RETURN(*given.mutable_session_name(), RayDashboard(given).SessionName());
  return given;
}

bool HasEnded(const wire::RayJob& job) { return In(job.status(), "FAILED STOPPED SUCCEEDED"); }

absl::StatusOr<std::string> RayDashboard::Call(const char* method, const std::string& path,
                                               const std::string& body) const {
  const std::string verify = absl::AsciiStrToLower(server_.verify());
  HttpCall call{.method = method,
                .url = server_.url() + path,
                .headers = {"Content-Type: application/json"},
                .body = body,
                .timeout = std::min(absl::Seconds(5), deadline_ - BootNow()),
                .verify = !In(verify, "false 0"),
                .authorities = In(verify, "false 0 true 1") ? "" : server_.verify()};
  for (const char* name : {"REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"}) {
    if (call.authorities.empty()) call.authorities = GetEnv(name);
  }
  std::string token = AuthToken();
  const Struct headers = FromJson<Struct>(server_.headers()).value_or(Struct());
  for (const auto& [name, value] : headers.fields()) {
    call.headers.push_back(name + ": " + value.string_value());
    if (absl::EqualsIgnoreCase(name, "authorization")) token.clear();
  }
  if (!token.empty()) call.headers.push_back("Authorization: Bearer " + token);
  absl::StatusOr<std::string> answer = call.Make();
  return answer.ok() ? std::move(answer) : Annotate(answer.status(), "Ray's dashboard");
}

absl::StatusOr<std::string> RayDashboard::SessionName() const {
  ASSIGN_OR_RETURN(const std::string text, Call("GET", "/api/version"));
  ASSIGN_OR_RETURN(const wire::RayServer said, FromJson<wire::RayServer>(text));
  if (said.session_name().empty()) return Refused("Ray's dashboard does not name its session");
  return said.session_name();
}

absl::StatusOr<Repeated<wire::RayJob>> RayDashboard::Jobs() const {
  ASSIGN_OR_RETURN(const std::string text, Call("GET", "/api/jobs/"));
  ASSIGN_OR_RETURN(const wire::RayLists lists, FromJson<wire::RayLists>("{\"jobs\":" + text + "}"));
  return lists.jobs();
}

absl::StatusOr<wire::RayJob> RayDashboard::JobOfDriver(const std::string& job_id) const {
  ASSIGN_OR_RETURN(const std::string text, Call("GET", JobPath(job_id)));
  return FromJson<wire::RayJob>(text);
}

absl::StatusOr<std::string> RayDashboard::Logs(const std::string& submission_id) const {
  ASSIGN_OR_RETURN(const std::string text, Call("GET", JobPath(submission_id) + "/logs"));
  ASSIGN_OR_RETURN(const Struct said, FromJson<Struct>(text));
  return Member(said, "logs").string_value();
}

absl::StatusOr<wire::RayLists> RayDashboard::List(const std::string& what, const std::string& query,
                                                  bool whole) const {
  ASSIGN_OR_RETURN(const std::string text,
                   Call("GET", absl::StrCat("/api/v0/", what, "?limit=", kLongestList, query)));
  ASSIGN_OR_RETURN(const Struct said, FromJson<Struct>(text));
  const Struct& page = Member(Member(said, "data").struct_value(), "result").struct_value();
  const google::protobuf::Value& rows = Member(page, "result");
  if (!rows.has_list_value()) return Refused("Ray's dashboard has no list of ", what);
  if (whole && rows.list_value().values_size() >= kLongestList) {
    return absl::OutOfRangeError("Ray's dashboard does not list all " + what);
  }
  return FromJson<wire::RayLists>(absl::StrCat("{\"", what, "\":", ToJson(rows), "}"));
}

absl::StatusOr<Repeated<wire::RayNode>> RayDashboard::Nodes() const {
  ASSIGN_OR_RETURN(const wire::RayLists lists, List("nodes", "&detail=1", /*whole=*/true));
  return lists.nodes();
}

absl::StatusOr<Repeated<wire::RayActor>> RayDashboard::Actors(const std::string& job_id) const {
  ASSIGN_OR_RETURN(const wire::RayLists lists,
                   List("actors", "&detail=1" + OfJob(job_id), /*whole=*/true));
  return lists.actors();
}

absl::StatusOr<Repeated<wire::RayTask>> RayDashboard::Tasks(const std::string& job_id) const {
  ASSIGN_OR_RETURN(wire::RayLists lists, List("tasks", OfJob(job_id), /*whole=*/false));
  if (lists.tasks_size() < kLongestList) return lists.tasks();
  for (const char* state : {"RUNNING", "RUNNING_IN_RAY_GET", "RUNNING_IN_RAY_WAIT"}) {
    const std::string query = OfJob(job_id) + Filter("state", state);
    ASSIGN_OR_RETURN(const wire::RayLists running, List("tasks", query, /*whole=*/true));
    lists.MergeFrom(running);
  }
  return lists.tasks();
}

absl::Status RayDashboard::Submit(const std::string& submission_id, const std::string& command,
                                  const wire::RayNode* node) const {
  Struct job;
  auto& fields = *job.mutable_fields();
  fields["submission_id"].set_string_value(submission_id);
  fields["entrypoint"].set_string_value(command);
  // Each node has a resource that is named after its address.
  if (node != nullptr) {
    auto& resources = *fields["entrypoint_resources"].mutable_struct_value()->mutable_fields();
    resources["node:" + node->node_ip()].set_number_value(0.001);
  }
  return Call("POST", "/api/jobs/", ToJson(job)).status();
}

absl::Status RayDashboard::Stop(const std::string& submission_id) const {
  return Call("POST", JobPath(submission_id) + "/stop").status();
}

absl::Status RayDashboard::Delete(const std::string& submission_id) const {
  return Call("DELETE", JobPath(submission_id)).status();
}

}  // namespace allstop::resources
