#include <algorithm>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "agent/resources/containers/command_line.h"
#include "agent/resources/kubernetes/shim.h"
#include "agent/resources/slurm/command_line.h"
#include "agent/resources/ssh/command_line.h"
#include "common/config/config.h"
#include "common/model/names.h"
#include "common/model/resources.h"
#include "common/os/process.h"
#include "common/power/json.h"
#include "tests/fuzz/properties.h"

namespace allstop::fuzz {
namespace {

Verdict Resources(absl::string_view input) {
  absl::StatusOr<v1::Resource> resource = ParseResource(input);
  if (!resource.ok()) return Refusal(resource.status());
  MUST_HOLD(CheckResource(*resource).ok());
  const std::string shown = ShowResource(*resource);
  MUST_HOLD(Printable(shown) == shown);
  MUST_HOLD(shown.at(shown.find(':') + 1) != '-');
  if (resource->has_kubernetes_job()) resource->mutable_kubernetes_job()->clear_uid();
  const absl::StatusOr<v1::Resource> again = ParseResource(shown);
  MUST_HOLD(again.ok() && again->SerializeAsString() == resource->SerializeAsString());
  return true;
}

// An argument cannot hold a NUL byte, so that divides them, as does a space.
Argv Arguments(absl::string_view input) {
  if (input.empty()) return {};
  return absl::StrSplit(input, absl::ByAnyChar(absl::string_view(" \0", 2)));
}

absl::Status CheckEngineLine(bool podman, const Argv& arguments,
                             const resources::EngineLine& line) {
  using Action = resources::EngineLine::Action;
  for (const std::string& option : line.options) MUST_HOLD(absl::StartsWith(option, "--"));
  const std::string host = resources::RemoteHost(podman, line.options, {});
  MUST_HOLD(Printable(host) == host && Printable(line.unfollowed) == line.unfollowed);
  MUST_HOLD(line.containers.empty() ==
            (line.action != Action::kStart && line.action != Action::kExec));
  for (const std::string& name : line.containers) {
    MUST_HOLD(name == "--latest" || std::count(arguments.begin(), arguments.end(), name) > 0);
  }
  if (line.action != Action::kCreate) return absl::OkStatus();
  MUST_HOLD(line.after_verb > 0 && line.after_verb < arguments.size());
  MUST_HOLD(arguments[line.after_verb - 1] == "run" || arguments[line.after_verb - 1] == "create");
  Argv labelled = arguments;
  labelled.insert(labelled.begin() + static_cast<int>(line.after_verb), "--label=job=1");
  const resources::EngineLine again = resources::ReadEngineLine(podman, labelled, "/work");
  MUST_HOLD(again.action == line.action && again.options == line.options);
  MUST_HOLD(again.proxies_signals == line.proxies_signals && again.unfollowed == line.unfollowed);
  return absl::OkStatus();
}

Verdict EngineLines(absl::string_view input) {
  const Argv arguments = Arguments(input);
  bool starts = false;
  for (const bool podman : {false, true}) {
    const resources::EngineLine line = resources::ReadEngineLine(podman, arguments, "/work");
    RETURN_IF_ERROR(CheckEngineLine(podman, arguments, line));
    starts = starts || line.action != resources::EngineLine::Action::kNothing;
  }
  return starts;
}

Verdict SrunLines(absl::string_view input) {
  const Argv arguments = Arguments(input);
  // No argument has a space, so this tells the added ones from the rest.
  constexpr char kSuffix[] = " tag";
  const Argv named = resources::NameSteps(arguments, {}, kSuffix).arguments;
  Argv kept;
  int added = 0;
  for (const std::string& word : named) {
    if (!absl::EndsWith(word, kSuffix)) {
      const bool is_next = kept.size() < arguments.size() && word == arguments[kept.size()];
      if (is_next) kept.push_back(word);
      // All else that is added is a file's name with %x filled in.
      MUST_HOLD(is_next ||
                (absl::StrContains(input, '%') &&
                 (absl::StartsWith(word, "--error=") || absl::StartsWith(word, "--input=") ||
                  absl::StartsWith(word, "--output="))));
      continue;
    }
    ++added;
    MUST_HOLD(absl::StartsWith(word, "--job-name="));
    MUST_HOLD(std::none_of(word.begin(), word.end(), absl::ascii_iscntrl));
  }
  MUST_HOLD(kept == arguments);
  MUST_HOLD(added == 1 + std::count(arguments.begin(), arguments.end(), ":"));
  const resources::SrunLine line = resources::ReadSrunLine(arguments, {});
  if (!line.launches) return false;
  // Each name stands where it is read as an option, and the other options are read as before.
  for (size_t i = 0; i < named.size(); ++i) {
    if (!absl::EndsWith(named[i], kSuffix)) continue;
    Argv probe = named;
    probe[i] = "--test-only";
    MUST_HOLD(!resources::ReadSrunLine(probe, {}).launches);
  }
  const resources::SrunLine again = resources::ReadSrunLine(named, {});
  MUST_HOLD(again.launches && again.job_id == line.job_id && again.clusters == line.clusters);
  return true;
}

Verdict OtherLines(absl::string_view input) {
  const resources::JobLine job = resources::ReadJobLine("sbatch", Arguments(input), {}, input);
  MUST_HOLD(job.comment_place <= Arguments(input).size());
  MUST_HOLD(std::none_of(job.comment.begin(), job.comment.end(), absl::ascii_iscntrl));
  MUST_HOLD(!absl::StrContains(resources::RemoteHost(input), '@'));
  const resources::KubectlLine line = resources::ReadKubectlLine(Arguments(input));
  MUST_HOLD(Printable(line.verb) == line.verb &&
            line.verb.empty() != (line.hands_over || line.waits));
  const resources::SshLine ssh = resources::ReadSshLine(Arguments(input));
  MUST_HOLD(ssh.command_at <= Arguments(input).size());
  return job.submits || ssh.starts_work;
}

// Asks every getter, and returns all that they gave. `verdict` gets the file's error.
absl::StatusOr<std::string> ReadSettings(absl::string_view text, absl::Status& verdict) {
  const absl::StatusOr<Config> file = Config::Parse(text, "/etc/a.toml");
  verdict = file.status();
  if (!file.ok()) return "";
  const std::string name = file->Require("name").String("name", "none");
  const std::string mode = file->Choice("mode", {"kill-jobs", "stop"}, "stop");
  const std::string path = file->Path("path", "/");
  const std::string head = file->HostPort("head", "h:1");
  const int64_t limit = file->Integer("limit", 1, 1, 100);
  const absl::Duration wait = file->Duration("wait", absl::Seconds(1));
  MUST_HOLD(!name.empty() && absl::StripAsciiWhitespace(name) == name && IsUtf8(name));
  MUST_HOLD(mode == "kill-jobs" || mode == "stop");
  MUST_HOLD(absl::StartsWith(path, "/") && Address::Parse(head).ok());
  MUST_HOLD(limit >= 1 && limit <= 100 && wait > absl::ZeroDuration());
  std::string all = absl::StrCat(name, "|", mode, "|", path, "|", head, "|", limit, "|",
                                 absl::FormatDuration(wait), "|", file->Boolean("on", false));
  const Config tables = file->Table("tables");
  for (const std::string& key : tables.Keys()) {
    const Config table = tables.Table(key);
    absl::StrAppend(&all, "|", absl::StrJoin(table.Require("list").Strings("list"), "|"), "|",
                    absl::StrJoin(table.Program("program"), "|"));
  }
  verdict = file->Finish();
  return all;
}

Verdict ConfigFiles(absl::string_view input) {
  absl::Status verdict;
  ASSIGN_OR_RETURN(const std::string settings, ReadSettings(input, verdict));
  if (!verdict.ok()) {
    MUST_HOLD(absl::StartsWith(verdict.message(), "/etc/a.toml:"));
    return Refusal(verdict);
  }
  // The kernel would cut a path or an argument short there.
  MUST_HOLD(!absl::StrContains(settings, '\0'));
  if (absl::StrContains(input, '\r') || absl::StartsWith(input, "\xEF\xBB\xBF")) return true;
  const std::string untidy = "\xEF\xBB\xBF \r\n" + absl::StrReplaceAll(input, {{"\n", "\r\n"}});
  ASSIGN_OR_RETURN(const std::string again, ReadSettings(untidy, verdict));
  MUST_HOLD(verdict.ok() && again == settings);
  return true;
}

Verdict TomlQuoting(absl::string_view input) {
  if (!IsUtf8(input) || absl::StrContains(input, '\0')) return false;
  const Argv argv = {"program", std::string(input)};
  const absl::StatusOr<Config> file = Config::Parse("run = " + TomlStrings(argv), "a.toml");
  MUST_HOLD(file.ok() && file->Program("run") == argv && file->Finish().ok());
  return true;
}

Verdict ProviderJson(absl::string_view input) {
  const absl::StatusOr<power::Json> json = power::ParseJson(std::string(input));
  if (!json.ok()) return Refusal(json.status());
  std::vector<const power::Json*> values = {&*json};
  for (const power::Json& item : power::ListAt(*json, "items")) values.push_back(&item);
  for (const power::Json* value : values) {
    const std::string state = power::TextAt(*value, "state.name");
    MUST_HOLD(IsUtf8(state) && (state.empty() || value->contains("state")));
    MUST_HOLD(!power::TrueAt(*value, "spot") || value->at("spot") == true);
    const absl::StatusOr<absl::Time> time = power::TimeAt(*value, "time");
    if (!time.ok()) RETURN_IF_ERROR(Refusal(time.status()).status());
    MUST_HOLD(!time.ok() || (*time > absl::InfinitePast() && *time < absl::InfiniteFuture()));
  }
  return true;
}

Verdict PidLists(absl::string_view input) {
  const std::vector<pid_t> pids = ParsePids(input);
  // To kill, 0 and below mean whole groups.
  for (const pid_t pid : pids) MUST_HOLD(pid > 0 && absl::StrContains(input, absl::StrCat(pid)));
  MUST_HOLD(ParsePids(absl::StrJoin(pids, "\n")) == pids);
  return !pids.empty();
}

}  // namespace

std::vector<Parser> StructureParsers() {
  return {
      {"Resources",
       Resources,
       {"docker:web", "podman:label=a=b", "slurm-step:12.0", "k8s-job:c/ns/name@1-2", "gpu:all",
        "gpu:0, GPU-1a,MIG-2/3", "device:/dev/kfd"}},
      {"EngineLines",
       EngineLines,
       {"-H ssh://me@b --config c container run -dit --rm --sig-proxy=false image sh",
        "-r --root ../r create --pod new:p --url=unix:/s image", "-c far start -a one -- two",
        "exec -it -e A=b web sh"}},
      {"SrunLines",
       SrunLines,
       {"-N2 -J name --jobid 7 -l ./train : --job-n=b -K1 -- eval", "-M a,b --excl -Z host",
        "-o %x-%j.out --err=%%x%2x -J all app"}},
      {"OtherLines", OtherLines, {"-p 22 -tt me@host docker dial-stdio", "-n ns apply -f job"}},
      {"ConfigFiles",
       ConfigFiles,
       {"name = \" n\\u00e9 \" # é\nmode = 'Kill_Jobs'\npath = \"../a\"\nhead = \"h:7420\"\n",
        "name = \"\"\"a\\\n  b\nc\"\"\"\nlimit = 0x10\nwait = 1.5e1\non = true\n",
        "name = 'a'\nwait = '2d'\n[tables.\"a b\"]\nlist = [' x', ]\nprogram = ['./p', ' ']\n",
        "name = '''a'''\ntables.b = { list = [] }\n"}},
      {"TomlQuoting", TomlQuoting, {"a \"b\" 'c' \\ \n\t\x7f é \xe2\x80\xa8"}},
      {"ProviderJson",
       ProviderJson,
       {R"({"items": [{"state": {"name": "off"}, "spot": true}, 1.5, null]})",
        R"({"time": "2024-02-29T12:00:00.5+01:00"})", R"({"time": "infinite-future"})"}},
      {"PidLists", PidLists, {"1\n0\n4194304\n", "12 34 -1 4294967297 "}},
  };
}

}  // namespace allstop::fuzz
