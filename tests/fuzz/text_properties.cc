#include <algorithm>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "cli/syntax/hostfile.h"
#include "common/base/duration.h"
#include "common/model/host_range.h"
#include "common/model/join_token.h"
#include "common/model/names.h"
#include "common/model/signals.h"
#include "google/protobuf/stubs/common.h"
#include "tests/fuzz/properties.h"

namespace allstop::fuzz {
namespace {

using Names = std::vector<std::string>;

std::string Spaced(absl::string_view text) { return absl::StrCat(" \t", text, " \r\n"); }

absl::Status CheckNodeList(const Names& names) {
  MUST_HOLD(!names.empty() && names.size() <= kMaxHosts);
  for (const std::string& name : names) MUST_HOLD(CheckNodeName(name).ok());
  MUST_HOLD(std::set(names.begin(), names.end()).size() == names.size());
  MUST_HOLD(ExpandHosts(FoldHosts(names)).value_or(Names()) == names);
  return absl::OkStatus();
}

// The checks of a longer list would take most of a run's time.
constexpr size_t kLongestChecked = 500;

Verdict HostRanges(absl::string_view input) {
  const absl::StatusOr<Names> names = ExpandHosts(input);
  if (!names.ok()) return Refusal(names.status());
  MUST_HOLD(names->size() <= kMaxHosts);
  if (names->size() > kLongestChecked) return true;
  RETURN_IF_ERROR(CheckNodeList(*names));
  const Names sorted = ExpandHosts(FormatHosts(*names)).value_or(Names());
  MUST_HOLD(std::is_sorted(sorted.begin(), sorted.end(), NaturalLess));
  MUST_HOLD(std::multiset(sorted.begin(), sorted.end()) ==
            std::multiset(names->begin(), names->end()));
  return true;
}

Verdict Hostfiles(absl::string_view input) {
  const auto read = [](absl::string_view text) { return ParseHostfile(text, "hosts"); };
  const absl::StatusOr<Names> names = read(input);
  if (!names.ok()) {
    MUST_HOLD(absl::StartsWith(names.status().message(), "hosts:"));
    return Refusal(names.status());
  }
  MUST_HOLD(names->size() <= kMaxHosts);
  if (names->size() > kLongestChecked) return true;
  RETURN_IF_ERROR(CheckNodeList(*names));
  MUST_HOLD(read(absl::StrJoin(*names, " slots=2\n")) == names);
  MUST_HOLD(read(absl::StrCat(input, "\n", input)) == names);
  if (!absl::StrContains(input, "\xEF\xBB\xBF")) {
    const std::string untidy = absl::StrReplaceAll(input, {{"\n", " \t\r\n\r\n# note\r\n  "}});
    MUST_HOLD(read("\xEF\xBB\xBF" + untidy) == names);
  }
  return true;
}

Verdict Durations(absl::string_view input) {
  const absl::StatusOr<absl::Duration> duration = ParseDuration(input);
  if (!duration.ok()) return Refusal(duration.status());
  MUST_HOLD(*duration >= absl::ZeroDuration() && *duration <= absl::Hours(24 * 36500));
  MUST_HOLD(ParseDuration(Spaced(input)) == duration);
  const absl::StatusOr<absl::Duration> shown = ParseDuration(ShowDuration(*duration));
  MUST_HOLD(shown.ok());
  const absl::Duration error = absl::AbsDuration(*shown - *duration);
  MUST_HOLD(error <= absl::Milliseconds(500));
  MUST_HOLD(error <= std::max(*duration / 20, absl::Microseconds(51)));
  return true;
}

Verdict Signals(absl::string_view input) {
  const absl::StatusOr<std::string> name = CanonicalSignal(input);
  if (!name.ok()) return Refusal(name.status());
  MUST_HOLD(CanonicalSignal(*name) == name);
  MUST_HOLD(CanonicalSignal(Spaced(absl::AsciiStrToLower(input))) == name);
  MUST_HOLD(CanonicalSignal(absl::StrCat(SignalNumber(*name))) == name);
  return true;
}

Verdict IdsAndNames(absl::string_view input) {
  const bool is_argument = !input.empty() && input[0] != '-' && Printable(input) == input &&
                           input.find_first_of(" '\"$`;&|<>*?\\,=") == absl::string_view::npos;
  const bool is_file_name = is_argument && input[0] != '.' && !absl::StrContains(input, '/');
  bool accepted = false;
  for (const auto& [status, safe] : {std::pair{CheckJobId(input), is_file_name},
                                     {CheckNodeName(input), is_file_name},
                                     {CheckNodeSetName(input), is_file_name},
                                     {CheckInstanceId(input), is_argument},
                                     {CheckLabel(input, ""), is_argument}}) {
    if (!status.ok()) RETURN_IF_ERROR(Refusal(status).status());
    MUST_HOLD(!status.ok() || safe);
    accepted = accepted || status.ok();
  }
  MUST_HOLD(CheckLabel("key", input).ok() == (IsUtf8(input) && input.size() <= 256));
  MUST_HOLD(CheckReason(input).ok() == (IsUtf8(input) && input.size() <= 1024));
  MUST_HOLD(SameChoice(Spaced(absl::AsciiStrToUpper(input)), ChoiceName(input)));
  MUST_HOLD(absl::StrContains(Suggestion(input, {absl::StrCat(input, "s")}), "did you mean"));
  return accepted;
}

Verdict Addresses(absl::string_view input) {
  const absl::StatusOr<Address> address = Address::Parse(input);
  if (!address.ok()) return Refusal(address.status());
  MUST_HOLD(address->port >= 1 && address->port <= 65535);
  MUST_HOLD(!address->host.empty() && Printable(address->host) == address->host);
  MUST_HOLD(address->host.find_first_of(" /@?#,") == std::string::npos);
  const absl::StatusOr<Address> again = Address::Parse(Spaced(address->ToString()));
  MUST_HOLD(again.ok() && again->host == address->host && again->port == address->port);
  return true;
}

Verdict Bytes(absl::string_view input) {
  // Protobuf's opinion is the one that counts: it refuses a message with a string that fails this.
  MUST_HOLD(IsUtf8(input) == google::protobuf::internal::IsStructurallyValidUTF8(
                                 input.data(), static_cast<int>(input.size())));
  for (const std::string& safe : {Printable(input), Quote(input)}) {
    MUST_HOLD(IsUtf8(safe) && Printable(safe) == safe);
    MUST_HOLD(std::none_of(safe.begin(), safe.end(), absl::ascii_iscntrl));
  }
  if (std::all_of(input.begin(), input.end(), absl::ascii_isprint)) {
    MUST_HOLD(Printable(input) == input);
  }
  MUST_HOLD(Quote(input).size() < 1000);
  return IsUtf8(input);
}

Verdict JoinTokens(absl::string_view input) {
  const absl::StatusOr<JoinToken> token = JoinToken::Parse(input);
  if (!token.ok()) {
    // The message depends on the kind of fault alone, so it cannot give a secret away.
    MUST_HOLD(token.status() == JoinToken::Parse("").status() ||
              token.status() == JoinToken::Parse("allstop1.").status());
    return Refusal(token.status());
  }
  MUST_HOLD(token->pin.size() == JoinToken::kPinLength);
  MUST_HOLD(token->secret.size() == JoinToken::kSecretLength);
  MUST_HOLD((token->pin + token->secret).find_first_not_of("0123456789abcdef") ==
            std::string::npos);
  MUST_HOLD(absl::EqualsIgnoreCase(token->ToString(), absl::StripAsciiWhitespace(input)));
  const absl::StatusOr<JoinToken> again = JoinToken::Parse(token->ToString());
  MUST_HOLD(again.ok() && again->pin == token->pin && again->secret == token->secret);
  return true;
}

}  // namespace

std::vector<Parser> TextParsers() {
  const std::string hex = "0123456789abcdef0123456789ABCDEF";
  return {
      {"HostRanges", HostRanges, {"gpu[08-10,2], cpu", "r[1-2]-n[9-10].x", "n9,n10,n010,m"}},
      {"Hostfiles",
       Hostfiles,
       {"# rack 1\na slots=4 max_slots=8\nme@b slots = 2\n", "a:4\nb:2 ifhn=b-ib\r\n",
        "a\na\ngpu[1-3, 5]\n"}},
      {"Durations", Durations, {"500ms", "1.5", "1h30m", "364d23h59m59.5s", "0.5d", "7us3ns"}},
      {"Signals", Signals, {"TERM", " sigusr1 ", "9", "15"}},
      {"IdsAndNames", IdsAndNames, {"train-1.a_b", "team/name", "zone:vm(1)"}},
      {"Addresses", Addresses, {"head.example:7420", "[fe80::1%eth0]:1", " 10.0.0.1:65535"}},
      {"Bytes", Bytes, {"né € 🙂", "a\n\x1b[2J\xc2\x9b", "\xf4\x8f\xbf\xbf\xed\x9f\xbf"}},
      {"JoinTokens", JoinTokens, {absl::StrCat(" allstop1.", hex, hex, ".", hex, "\n")}},
  };
}

}  // namespace allstop::fuzz
