#include "agent/resources/containers/command_line.h"

#include <algorithm>
#include <utility>

#include "absl/strings/match.h"
#include "agent/resources/shared/detaching.h"
#include "agent/resources/shared/options.h"
#include "common/base/printable.h"
#include "common/os/files.h"

namespace allstop::resources {
namespace {

constexpr Syntax kDocker = {"Dhv", "debug help tls tlsverify version"};
constexpr Syntax kPodman = {"Dhrv", "debug help noout remote syslog trace transient-store version"};
constexpr Syntax kRun = {
    "diPqt",
    "detach disable-content-trust env-host help http-proxy init interactive no-healthcheck "
    "no-hostname no-hosts oom-kill-disable passwd privileged publish-all quiet read-only "
    "read-only-tmpfs replace rm rmi rootfs sig-proxy tls-verify tty unsetenv-all use-api-socket"};
constexpr Syntax kStart = {"ail", "all attach help interactive latest running sig-proxy"};
constexpr Syntax kExec = {"dilt", "detach help interactive latest no-session privileged tty"};

constexpr Syntax kCompose = {"hv",
                             "all-resources compatibility dry-run help no-ansi skip-hostname-check "
                             "tls tlsverify verbose version"};
// Of docker and docker-compose.
constexpr char kEngineChoices[] = "c context H host tls tlscacert tlscert tlskey tlsverify";

Argv EngineOptions(bool podman, const Options& globals, const std::string& directory) {
  Argv kept;
  for (Option option : globals.all()) {
    // These would spoil the output that is read from the engine.
    if (In(option.name, "D debug l log-level noout out syslog trace")) continue;
    if (option.name == "H") option.name = podman ? "url" : "host";
    if (option.name == "c") option.name = podman ? "connection" : "context";
    if (option.name == "r") option.name = "remote";
    if (!option.value.empty() &&
        In(option.name,
           "config identity imagestore root runroot tlscacert tlscert tlskey tmpdir")) {
      option.value = AbsolutePath(option.value, directory);
    }
    const bool bare = option.value == "true" && In(option.name, (podman ? kPodman : kDocker).words);
    kept.push_back(absl::StrCat("--", option.name, bare ? "" : "=" + option.value));
  }
  return kept;
}

Argv WithoutEngine(const Options& globals, const Argv& arguments) {
  Argv kept;
  auto from = arguments.begin();
  for (const Option& option : globals.all()) {
    const auto end = std::max(from, arguments.begin() + static_cast<int>(option.end));
    if (!In(option.name, kEngineChoices)) kept.insert(kept.end(), from, end);
    from = end;
  }
  kept.insert(kept.end(), from, arguments.end());
  return kept;
}

// For the commands that name no container. `rest` has the words after the verb.
void ReadOther(const Argv& rest, EngineLine& line) {
  const auto has = [&](absl::string_view words) { return AnyIn(rest, words); };
  const auto is = [&](absl::string_view verbs, absl::string_view words) {
    return In(line.verb, verbs) && has(words);
  };
  if (has("--help")) return;
  line.builds = line.verb == "build" || is("builder buildx image", "b bake build");
  line.hands_over = is("service", "create rollback scale update") || is("stack", "deploy up") ||
                    is("kube", "apply") ||
                    // Other jobs may come to use the builder.
                    (line.verb == "buildx" && !rest.empty() && rest[0] == "create");
  // `compose run` leaves the services running that its own depends on. So does `up` if it names a
  // service, or if one fails to start.
  const bool stays = is("compose", "run") ? has("--no-deps") : is("compose", "build exec");
  line.waits = line.builds || (stays && !SaysDetach(rest) && !has("up"));
  if (line.builds || line.hands_over ||
      is("compose", "build exec restart run scale start up watch") ||
      is("pod", "clone restart start") || is("kube", "play") || is("clone", "--run") ||
      is("machine", "ssh start --now") || In(line.verb, "auto-update play restore runlabel")) {
    line.action = EngineLine::Action::kOther;
    line.unfollowed = line.verb;
  }
}

void ReadStart(const Argv& arguments, size_t at, EngineLine& line) {
  // Options may come between the containers.
  for (; at < arguments.size(); ++at) {
    const Options options(kStart, arguments, at);
    if (options.On("help")) {
      line = {};
      return;
    }
    if (options.On("a attach i interactive")) line.waits = line.proxies_signals = true;
    if (options.On("all l latest f filter cidfile"))
      line.unfollowed = line.verb + " without a name";
    if (at < arguments.size()) line.containers.push_back(arguments[at]);
  }
  if (!line.unfollowed.empty()) line.action = EngineLine::Action::kOther;
  if (!line.containers.empty()) line.action = EngineLine::Action::kStart;
}

}  // namespace

EngineLine ReadEngineLine(bool podman, const Argv& arguments, const std::string& directory) {
  size_t at = 0;
  const Options globals(podman ? kPodman : kDocker, arguments, at);
  if (at < arguments.size() && arguments[at] == "container") ++at;
  // Global options may also stand between the two words.
  const Options more(podman ? kPodman : kDocker, arguments, at);
  if (at == arguments.size() || globals.On("h help v version") || more.On("h help")) return {};
  EngineLine line{.options = EngineOptions(podman, globals, directory),
                  .without_engine = WithoutEngine(globals, arguments),
                  .verb = arguments[at++]};
  for (std::string& option : EngineOptions(podman, more, directory)) {
    line.options.push_back(std::move(option));
  }

  const std::string& verb = line.verb;
  if (In(verb, "create run")) {
    line.after_verb = at;
    const Options options(kRun, arguments, at);
    if (options.On("help") || line.after_verb == arguments.size()) return {};
    line.action = EngineLine::Action::kCreate;
    line.waits = verb == "run" && !options.On("d detach");
    line.proxies_signals = line.waits && !options.Off("sig-proxy");
    if (const std::string policy = options.Value("restart"); !policy.empty() && policy != "no") {
      line.waits = false;
    }
    for (const Option& option : options.all()) {
      if (option.name == "restart") line.after_always = option.value == "always" ? option.end : 0;
    }
    if (absl::StartsWith(options.Value("pod"), "new:")) line.unfollowed = verb + " --pod new:";
    // Podman takes these after the verb as well.
    for (std::string& option : EngineOptions(podman, options, directory)) {
      if (podman && In(option.substr(0, option.find('=')),
                       "--imagestore --root --runroot --storage-driver --tmpdir --url")) {
        line.options.push_back(std::move(option));
      }
    }
  } else if (In(verb, "restart start")) {
    ReadStart(arguments, at, line);
  } else if (verb == "exec") {
    line.after_verb = at;
    const Options options(kExec, arguments, at);
    if (options.On("help") || at == arguments.size()) return {};
    line.action = EngineLine::Action::kExec;
    line.containers = {options.On("l latest") ? "--latest" : arguments[at]};
    line.user = options.Value("u user");
    line.waits = line.proxies_signals = !options.On("d detach");
  } else if (verb == "attach") {
    line.proxies_signals = true;
  } else {
    ReadOther({arguments.begin() + static_cast<int>(at), arguments.end()}, line);
  }
  return line;
}

EngineLine ReadComposeLine(const Argv& arguments, const std::string& directory) {
  size_t at = 0;
  const Options globals(kCompose, arguments, at);
  EngineLine line{.without_engine = WithoutEngine(globals, arguments), .verb = "compose"};
  for (std::string& option : EngineOptions(false, globals, directory)) {
    if (In(option.substr(2, option.find('=') - 2), kEngineChoices)) {
      line.options.push_back(std::move(option));
    }
  }
  ReadOther({arguments.begin() + static_cast<int>(at), arguments.end()}, line);
  return line;
}

bool IsCallSocket(absl::string_view host) {
  return absl::StartsWith(host, "unix:///proc/") && absl::StrContains(host, "/fd/");
}

std::string OptionValue(const Argv& options, absl::string_view name) {
  size_t at = 0;
  return Options({}, options, at).Value(name);
}

std::string RemoteHost(bool podman, const Argv& options, const Environment& environment) {
  const auto either = [&](absl::string_view option, const std::string& variable) {
    const std::string value = OptionValue(options, option);
    return value.empty() ? Variable(environment, variable) : value;
  };
  if (!podman) return RemoteHost(either("host", "DOCKER_HOST"));
  if (const std::string name = either("connection", "CONTAINER_CONNECTION"); !name.empty()) {
    return "connection " + Printable(name);
  }
  const std::string url = either("url", "CONTAINER_HOST");
  if (url.empty() && OptionValue(options, "remote") == "true") return "the default connection";
  return RemoteHost(url);
}

std::string RemoteHost(absl::string_view address) {
  // A port on loopback may be a tunnel.
  if (absl::StartsWith(address, "unix:") || absl::StartsWith(address, "fd:")) return "";
  // What comes before an @ may hold a password.
  return Printable(address.substr(address.rfind('@') + 1));
}

}  // namespace allstop::resources
