#include "agent/resources/containers/api_calls.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "agent/resources/containers/engine.h"
#include "agent/resources/shared/options.h"
#include "common/base/printable.h"
#include "nlohmann/json.hpp"

namespace allstop::resources {
namespace {

using Json = nlohmann::json;

std::string Unescaped(absl::string_view text) {
  std::string plain;
  for (size_t at = 0; at < text.size(); ++at) {
    const absl::string_view digits = text.substr(at + 1, 2);
    const bool escape =
        text[at] == '%' && digits.size() == 2 && std::ranges::all_of(digits, absl::ascii_isxdigit);
    plain += escape ? absl::HexStringToBytes(digits) : std::string(1, text[at]);
    if (escape) at += 2;
  }
  return plain;
}

ApiCall::Action ActionOf(const Argv& path, const Argv& query) {
  using Action = ApiCall::Action;
  const auto is = [&](absl::string_view subjects, absl::string_view verbs) {
    return In(path.front(), subjects) && In(path.back(), verbs);
  };
  if (is("containers", "create") && path.size() == 2) return Action::kCreate;
  if (is("containers", "restart start")) return Action::kStart;
  if (is("containers", "exec")) return Action::kExec;
  if (is("containers", "attach") || is("exec", "start")) return Action::kAttach;
  if (is("build", "build")) return AnyIn(query, "version=2") ? Action::kBuildKit : Action::kBuild;
  if (is("grpc", "grpc")) return Action::kBuildKit;
  if (is("services", "create update")) return Action::kSwarmService;
  if (is("pods", "restart start") || is("kube play", "kube play") || is("containers", "restore")) {
    return Action::kPod;
  }
  return Action::kNothing;
}

// Engines are written in Go, which matches the keys of JSON whatever their case.
Json* Member(Json& object, absl::string_view key) {
  if (!object.is_object()) return nullptr;
  for (auto member = object.begin(); member != object.end(); ++member) {
    if (absl::EqualsIgnoreCase(member.key(), key) && !member->is_null()) return &*member;
  }
  return nullptr;
}

// The member of an object, which is set to `empty` if it is missing. Null if it has another type.
Json* Collection(Json& object, const std::string& key, const Json& empty) {
  if (Json* member = Member(object, key)) return member->type() == empty.type() ? member : nullptr;
  for (auto member = object.begin(); member != object.end();) {
    member = absl::EqualsIgnoreCase(member.key(), key) ? object.erase(member) : std::next(member);
  }
  return &(object[key] = empty);
}

Json ParseLeniently(const std::string& text) {
  return Json::parse(text, nullptr, /*allow_exceptions=*/false);
}

Json ValueAt(Json json, std::initializer_list<absl::string_view> keys) {
  for (const absl::string_view key : keys) {
    const Json* member = Member(json, key);
    json = member == nullptr ? Json() : Json(*member);
  }
  return json;
}

// A bind is "SOURCE:TARGET" in one list, and an object in the other.
void MoveMounts(Json& config, const std::function<std::string(const std::string&)>& mount_source) {
  for (const char* key : {"Binds", "Mounts"}) {
    Json* list = Member(config, key);
    if (list == nullptr || !list->is_array()) continue;
    for (Json& mount : *list) {
      Json* value = mount.is_object() ? Member(mount, "Source") : &mount;
      if (value == nullptr || !value->is_string()) continue;
      auto& text = value->get_ref<std::string&>();
      const size_t end = mount.is_object() ? std::string::npos : text.find(':');
      text.replace(0, end, mount_source(text.substr(0, end)));
    }
  }
}

}  // namespace

ApiCall ReadApiCall(absl::string_view method, absl::string_view target) {
  // A target may begin with a scheme and a host.
  if (!absl::StartsWith(target, "/") && absl::StrContains(target, "://")) {
    target.remove_prefix(std::min(target.find('/', target.find("://") + 3), target.size()));
  }
  const std::pair<std::string, std::string> halves =
      absl::StrSplit(target, absl::MaxSplits('?', 1));
  Argv path = absl::StrSplit(Unescaped(halves.first), '/', absl::SkipEmpty());
  ApiCall call;
  if (!path.empty() && path[0][0] == 'v' && absl::ascii_isdigit(path[0][1]))
    path.erase(path.begin());
  call.libpod = !path.empty() && path[0] == "libpod";
  if (call.libpod) path.erase(path.begin());
  if (method != "POST" || path.empty()) return call;
  call.action = ActionOf(path, absl::StrSplit(halves.second, '&'));
  call.restarts = path.back() == "restart";
  if (path.size() > 2) call.container = absl::StrJoin(path.begin() + 1, path.end() - 1, "/");
  // No container has a name that a CLI would take for an option, or that a URL could not hold.
  const auto is_plain = [](char c) {
    return absl::ascii_isalnum(c) || absl::StrContains("_.-/", c);
  };
  const bool can_exist =
      absl::ascii_isalnum(call.container[0]) && std::ranges::all_of(call.container, is_plain);
  const bool names_one =
      call.action == ApiCall::Action::kStart || call.action == ApiCall::Action::kExec;
  return names_one && !can_exist ? ApiCall() : call;
}

absl::StatusOr<std::string> MarkBody(
    const ApiCall& call, const std::string& body, const Marks& marks,
    const std::function<std::string(const std::string&)>& mount_source) {
  const absl::Status malformed = Invalid("the request is not as the engine's API describes it");
  Json json = ParseLeniently(body);
  if (!json.is_object()) return malformed;
  for (const auto& [key, value] : marks.labels) {
    Json* labels = Collection(json, "Labels", Json::object());
    if (labels == nullptr) return malformed;
    (*labels)[key] = value;
  }
  // A variable that the job sets itself wins.
  const bool by_name = call.libpod && call.action == ApiCall::Action::kCreate;
  for (const std::string& variable : marks.variables) {
    Json* variables = Collection(json, "Env", by_name ? Json::object() : Json::array());
    if (variables == nullptr) return malformed;
    const size_t equals = variable.find('=');
    if (by_name) {
      variables->emplace(variable.substr(0, equals), variable.substr(equals + 1));
    } else {
      variables->insert(variables->begin(), variable);
    }
  }
  if (Json* config = call.libpod ? &json : Member(json, "HostConfig")) {
    MoveMounts(*config, mount_source);
    Json* policy = Member(*config, call.libpod ? "restart_policy" : "RestartPolicy");
    if (policy != nullptr && !call.libpod) policy = Member(*policy, "Name");
    if (policy != nullptr && *policy == "always") *policy = kInPlaceOfAlways;
  }
  return json.dump(-1, ' ', false, Json::error_handler_t::replace);
}

std::string UserOfExec(const std::string& body) {
  const Json user = ValueAt(ParseLeniently(body), {"User"});
  return user.is_string() ? user.get<std::string>() : "";
}

std::string PlaceOfEngine(const std::string& info) {
  const Json parsed = ParseLeniently(info);
  const Json name = ValueAt(parsed, {"Name"});
  const Json root = ValueAt(parsed, {"DockerRootDir"});
  if (!name.is_string() || !root.is_string()) return "";
  return name.get<std::string>() + ":" + root.get<std::string>();
}

bool HasLabelIn(const std::string& description, const std::string& key) {
  return ValueAt(ParseLeniently(description), {"Config", "Labels", key}).is_string();
}

bool HasNeverStarted(const std::string& description) {
  return ValueAt(ParseLeniently(description), {"State", "Status"}) == "created";
}

bool IsRunning(const std::string& description) {
  return ValueAt(ParseLeniently(description), {"State", "Status"}) == "running";
}

std::string ApiError(const std::string& message) {
  return Json{{"message", Printable(message)}}.dump();
}

}  // namespace allstop::resources
