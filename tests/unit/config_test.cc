#include "common/config/config.h"

#include "common/power/providers.h"
#include "gmock/gmock.h"

namespace allstop {
namespace {

using ::testing::ElementsAre;
using ::testing::StartsWith;

std::string ErrorOf(absl::string_view text) {
  const absl::StatusOr<Config> file = Config::Parse(text, "a.toml");
  if (!file.ok()) return MessageOf(file.status());
  file->Path("state_dir");
  file->Program("program");
  file->Integer("limit", 1, 1, 9);
  file->Boolean("on", false);
  power::ReadProviders(*file);
  return MessageOf(file->Finish());
}

TEST(Config, LimitsNestingButNotWhatStringsAndCommentsHold) {
  std::string deep = "a";
  for (int i = 0; i < 32; ++i) deep += ".a";
  const std::string marks = deep + std::string(40, '[');
  const std::vector<std::string> lines = {"# it's " + marks,
                                          R"(x = "\" )" + marks + R"(\\")",
                                          "x = '" + marks + R"(\')",
                                          R"(x = """ "" )" + marks + R"( """")",
                                          "x = ''' ' " + marks + " '''''",
                                          "x = ''"};
  for (const std::string& line : lines) {
    EXPECT_TRUE(Config::Parse(absl::StrCat(line, "\n", deep.substr(2), " = 1.5"), "a.toml").ok())
        << line;
    EXPECT_EQ(ErrorOf(absl::StrCat(line, "\n", deep, " = 1")),
              "a.toml:2: this is nested deeper than the limit of 32 levels")
        << line;
  }
}

TEST(Config, IgnoresHowTheFileWasSavedAndTyped) {
  const Config file = *Config::Parse(
      "\xEF\xBB\xBF\r\n  mode\t=\t' Kill_Jobs '  \r\n\r\nnames = [' a', 'b ']\r\n"
      "program = [' ./run ', ' x ']\r\nwait = ' 2d'",
      "/etc/a.toml");
  EXPECT_EQ(file.Choice("mode", {"stop", "kill-jobs"}), "kill-jobs");
  EXPECT_THAT(file.Strings("names"), ElementsAre("a", "b"));
  EXPECT_THAT(file.Program("program"), ElementsAre("/etc/run", " x "));
  EXPECT_EQ(file.Duration("wait", absl::Seconds(1)), absl::Hours(48));
  EXPECT_EQ(file.Finish(), absl::OkStatus());
}

TEST(Config, AnUnknownKeyHasALineAndAHint) {
  EXPECT_EQ(ErrorOf("\r\nState-Dir = 'a'"),
            "a.toml:2: unknown key 'State-Dir'; did you mean 'state_dir'?");
  EXPECT_EQ(ErrorOf("colour = 1"), "a.toml:1: unknown key 'colour'");
  EXPECT_EQ(ErrorOf("[providers.p]\ntype = 'aws'\nstate_dir = 'a'"),
            "a.toml:3: unknown key 'providers.p.state_dir'; it belongs above the first [table]");
}

TEST(Config, AMisspeltTypeIsBlamedAndTheKeysBesideItAreNot) {
  EXPECT_EQ(ErrorOf("[providers.p]\nregion = 'r'\ntyp = 'aws'"),
            "a.toml:3: unknown key 'providers.p.typ'; did you mean 'type'?");
  EXPECT_EQ(ErrorOf("[providers.p]\nregion = 'r'"),
            "a.toml: the key 'providers.p.type' is missing");
}

TEST(Config, RefusesANulThatWouldCutAValueShort) {
  EXPECT_THAT(ErrorOf(R"(state_dir = "/a\u0000b")"), StartsWith("a.toml:1: state_dir: expected"));
  EXPECT_THAT(ErrorOf(R"(program = ["a", "\u0000"])"), StartsWith("a.toml:1: program: expected"));
}

TEST(Config, SaysWhenQuotesAreTheMistake) {
  EXPECT_EQ(ErrorOf("limit = '5'"),
            "a.toml:1: limit: expected a whole number from 1 to 9, without quotes");
  EXPECT_EQ(ErrorOf("on = 'true'"), "a.toml:1: on: expected true or false, without quotes");
}

TEST(Config, NamesTheLineOfWhatWasPastedFromAPage) {
  EXPECT_THAT(ErrorOf("\nlimit\u00a0= 5"), StartsWith("a.toml:2: "));
  EXPECT_THAT(ErrorOf("```toml\nlimit = 5\n```"), StartsWith("a.toml:1: "));
}

TEST(Config, EscapesKeysInMessages) {
  EXPECT_EQ(ErrorOf(R"(providers."\u001b" = 1)"), R"(a.toml:1: providers.\x1b: expected a table)");
}

TEST(Config, RefusesWhatTheLibraryAssumesAway) {
  for (const char* text : {"é = 1", "a = 1 é", "[[[", "[.a]", "a = [}"}) {
    EXPECT_THAT(ErrorOf(text), StartsWith("a.toml:1: ")) << text;
  }
}

}  // namespace
}  // namespace allstop
