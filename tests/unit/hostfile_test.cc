#include "cli/syntax/hostfile.h"

#include <map>

#include "gmock/gmock.h"

namespace allstop {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using Names = std::vector<std::string>;

TEST(Hostfile, ReadsEachDialectAndEachWayOfSavingIt) {
  for (const char* text : {
           "b\na1\na2\n",
           "b slots=4 max_slots=8\nme@a1 slots = 4\na2\tSlots=1 max-slots=2 port=22\n",
           "b:4\na1 : 2 ifhn=a1-ib\na2:1 binding=user:0,1\n",
           "b 40 all.q@b UNDEFINED\na1 2 all.q@a1 <NULL>\na2 2 gpu.q@a2 0,0:0,1\nb 8 gpu.q@b\n",
           "b.job.svc slots=1\na1.a-rather-long-name-of-a-job.machine-learning.svc.cluster.local "
           "slots=1\n"
           "a2.a-rather-long-name-of-a-job.machine-learning.svc.cluster.local.:8\n",
           "b\nb\na1\nb\na2\na1\n",
           "b, a[1, 2] slots=8\n",
           "# r\xe4"
           "ck\nb# big\n#c\na[1-2]",
           "\xEF\xBB\xBF"
           "b\r\na1\r\n\xEF\xBB\xBF"
           "a2\r\n",
           "b\ra1\ra2\r",
           "\n \n\tb \t\n\n  a1\na2  \n\n",
       }) {
    EXPECT_THAT(ParseHostfile(text, "hosts").value_or(Names()), ElementsAre("b", "a1", "a2"))
        << text;
  }
}

TEST(Hostfile, NamesTheLineAndNeverDropsAHost) {
  for (const auto& [line, message] : std::map<std::string, std::string>{
           {"a b", "'b' is not a setting"},
           {"a slots=2 b", "'b' is not a setting"},
           {"a:2,b:2", "'2,b:2' is not a number of slots"},
           {"me@a,me@b", "'me@b' is not a valid node name"},
           {"a,me@b", "'me@b' is not a valid node name"},
           {"^me@a", "not a valid node name"},
           {"a slot=2", "unknown setting 'slot'; did you mean 'slots'?"},
           {"a slots=", "is not a setting"},
           {"a slots=-1", "not a number of slots"},
           {"a slots=0", "has no slots"},
           {"a 0 all.q@a UNDEFINED", "has no slots"},
           {"a b me@c", "'b' is not a setting"},
           {"a:0", "has no slots"},
           {"a = i-0123", "not a valid node name"},
           {"a[1 2]", "not a number or a range"},
           {"a[1-100000]", "more than 100000 nodes"},
       }) {
    const std::string error = MessageOf(ParseHostfile("ok\r\n\r\n" + line, "hosts").status());
    EXPECT_THAT(error, testing::StartsWith("hosts:3: ")) << line;
    EXPECT_THAT(error, HasSubstr(message));
  }
}

TEST(Hostfile, NeverMakesOneNodeOfTwoHosts) {
  EXPECT_THAT(MessageOf(ParseHostfile("a.east\na." + std::string(62, 'x'), "hosts").status()),
              HasSubstr("would both be the node a"));
}

TEST(Hostfile, RefusesAFileWithoutNodesOrInUtf16) {
  EXPECT_EQ(ParseHostfile("# none\n\n", "hosts").status(),
            Invalid("hosts: the file names no nodes"));
  EXPECT_THAT(MessageOf(ParseHostfile({"\xff\xfen\0", 4}, "hosts").status()),
              HasSubstr("not UTF-8"));
}

}  // namespace
}  // namespace allstop
