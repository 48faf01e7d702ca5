#include <random>

#include "common/base/duration.h"
#include "common/base/printable.h"
#include "common/model/host_range.h"
#include "common/model/names.h"
#include "common/model/signals.h"
#include "gmock/gmock.h"

namespace allstop {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using Names = std::vector<std::string>;

std::string RandomText(std::mt19937& random, absl::string_view alphabet, size_t longest) {
  std::string text(random() % (longest + 1), '\0');
  for (char& c : text)
    c = alphabet.empty() ? static_cast<char>(random()) : alphabet[random() % alphabet.size()];
  return text;
}

TEST(HostRange, ExpandsInTheOrderWrittenAndKeepsPadding) {
  EXPECT_THAT(*ExpandHosts("gpu[08-10,2], cpu"),
              ElementsAre("gpu08", "gpu09", "gpu10", "gpu2", "cpu"));
  EXPECT_THAT(*ExpandHosts("r[1-2]n[9-10].x"),
              ElementsAre("r1n9.x", "r1n10.x", "r2n9.x", "r2n10.x"));
  EXPECT_THAT(*ExpandHosts("[1-2]"), ElementsAre("1", "2"));
}

TEST(HostRange, NamesWhatIsWrong) {
  for (const auto& [text, message] : std::map<std::string, std::string>{
           {"a[1", "not closed"},
           {"a1]", "has no '['"},
           {"a[]", "not a number"},
           {"a[1-]", "not a number"},
           {"a[[1]]", "not a number"},
           {"a[+1]", "not a number"},
           {"a[3-1]", "backwards"},
           {"a[1-02]", "padded unevenly"},
           {"a,,b", "not a valid node name"},
           {"a b", "not a valid node name"},
           {"a/[1]", "not a valid node name"},
           {"a[1-2],a2", "a2 appears twice"},
           {"a[0-999999999999999999]", "more than"},
           {"a[1-999]b[1-999]", "more than"},
       }) {
    EXPECT_THAT(MessageOf(ExpandHosts(text).status()), HasSubstr(message)) << text;
  }
}

TEST(HostRange, FormatsSortedAndShort) {
  EXPECT_EQ(FormatHosts({"n10", "n9", "m", "n1", "n2"}), "m,n[1-2,9-10]");
  EXPECT_EQ(FormatHosts({"gpu20", "gpu02", "gpu01"}), "gpu[01-02,20]");
  EXPECT_EQ(FoldHosts({"n2", "n1"}), "n[2,1]");
}

TEST(HostRange, ExpandingUndoesFolding) {
  std::mt19937 random(1);
  for (int round = 0; round < 3000; ++round) {
    Names names;
    for (size_t count = 1 + random() % 12; names.size() < count;) {
      const std::string name = "n" + RandomText(random, "0019-", 3);
      if (std::count(names.begin(), names.end(), name) == 0) names.push_back(name);
    }
    ASSERT_EQ(ExpandHosts(FoldHosts(names)).value_or(Names()), names) << FoldHosts(names);
  }
}

TEST(HostRange, AnyTextGivesAnErrorOrValidNames) {
  std::mt19937 random(2);
  int accepted = 0;
  for (int round = 0; round < 30000; ++round) {
    const Names names = ExpandHosts(RandomText(random, "a01[[]]-,./ ", 9)).value_or(Names());
    for (const std::string& name : names) ASSERT_TRUE(CheckNodeName(name).ok()) << name;
    accepted += names.empty() ? 0 : 1;
  }
  EXPECT_GT(accepted, 1000);
}

TEST(Duration, Parses) {
  EXPECT_EQ(*ParseDuration("500ms"), absl::Milliseconds(500));
  EXPECT_EQ(*ParseDuration(" 1h30m "), absl::Minutes(90));
  EXPECT_EQ(*ParseDuration("1.5"), absl::Milliseconds(1500));
  EXPECT_EQ(*ParseDuration("0"), absl::ZeroDuration());
  for (const char* bad :
       {"", ".", "s", "-1", "+1s", "inf", "1w", "1 s", "1m30", "1e3", "900000h"}) {
    EXPECT_FALSE(ParseDuration(bad).ok()) << bad;
  }
}

TEST(Duration, TakesAndShowsDays) {
  EXPECT_EQ(*ParseDuration("30d"), absl::Hours(720));
  EXPECT_EQ(*ParseDuration("1.5d"), absl::Hours(36));
  EXPECT_EQ(*ParseDuration("1d2h30m"), absl::Minutes(26 * 60 + 30));
  for (const char* bad : {"d", ".d", "1dd", "1d1d", "1d0", "1d30", "1d-1h", "1h1d", "36501d"}) {
    EXPECT_FALSE(ParseDuration(bad).ok()) << bad;
  }
  EXPECT_EQ(ShowDuration(absl::Hours(720)), "30d");
  EXPECT_EQ(ShowDuration(absl::Hours(26) + absl::Seconds(5)), "1d2h5s");
  EXPECT_EQ(ShowDuration(absl::Hours(24) - absl::Milliseconds(1)), "1d");
  EXPECT_EQ(ShowDuration(absl::InfiniteDuration()), "inf");
}

TEST(Duration, ShowsRounded) {
  EXPECT_EQ(ShowDuration(absl::Microseconds(420)), "0.4ms");
  EXPECT_EQ(ShowDuration(absl::Milliseconds(1549)), "1.5s");
  EXPECT_EQ(ShowDuration(absl::Milliseconds(125'400)), "2m5s");
}

TEST(Names, CannotActAsPathsOrOptions) {
  for (const char* bad : {"", ".", "..", "a/b", "-a", ".a", "a\n", "a b", "é"}) {
    EXPECT_FALSE(CheckJobId(bad).ok()) << bad;
    EXPECT_FALSE(CheckNodeName(bad).ok()) << bad;
  }
  EXPECT_TRUE(CheckJobId(std::string(128, 'a')).ok());
  EXPECT_FALSE(CheckJobId(std::string(129, 'a')).ok());
  EXPECT_FALSE(CheckJobId(std::string("a\0b", 3)).ok());
}

TEST(Address, Parses) {
  EXPECT_EQ(Address::Parse("[::1]:80")->host, "[::1]");
  EXPECT_EQ(Address::Parse(" head.example:7420 ")->ToString(), "head.example:7420");
  for (const char* bad : {"", "host", ":1", "host:0", "host:65536", "::1:80", "unix:/x:1", "80"}) {
    EXPECT_FALSE(Address::Parse(bad).ok()) << bad;
  }
}

TEST(Signals, HaveOneCanonicalName) {
  for (const char* spelling : {"TERM", "sigterm", " SIGTERM ", "15"}) {
    EXPECT_EQ(*CanonicalSignal(spelling), "TERM");
  }
  for (const char* bad : {"", "SIG", "0", "STOP", "SIG15"})
    EXPECT_FALSE(CanonicalSignal(bad).ok()) << bad;
}

TEST(Printable, EscapesOnlyWhatCouldHarm) {
  EXPECT_EQ(Printable("né 🙂"), "né 🙂");
  EXPECT_EQ(Printable("a\n\x1b[2J\xff\xc2\x9b"), "a\\n\\x1b[2J\\xff\\xc2\\x9b");
  EXPECT_FALSE(IsUtf8("\xc0\xaf"));      // Overlong.
  EXPECT_FALSE(IsUtf8("\xed\xa0\x80"));  // A surrogate.
}

TEST(Printable, MakesAnyBytesUtf8AndIsIdempotent) {
  std::mt19937 random(3);
  for (int round = 0; round < 10000; ++round) {
    const std::string safe = Printable(RandomText(random, "", 8));
    ASSERT_TRUE(IsUtf8(safe));
    ASSERT_EQ(Printable(safe), safe);
  }
}

}  // namespace
}  // namespace allstop
