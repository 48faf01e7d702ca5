#include <map>
#include <random>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "agent/resources/containers/api_calls.h"
#include "agent/resources/containers/command_line.h"
#include "agent/resources/containers/sudo.h"
#include "agent/resources/kubernetes/shim.h"
#include "agent/resources/ray/command_line.h"
#include "agent/resources/shared/detaching.h"
#include "agent/resources/slurm/command_line.h"
#include "agent/resources/ssh/command_line.h"
#include "gmock/gmock.h"

namespace allstop::resources {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using Action = EngineLine::Action;

Argv Words(absl::string_view text) { return absl::StrSplit(text, ' ', absl::SkipEmpty()); }
EngineLine Docker(absl::string_view text) { return ReadEngineLine(false, Words(text), "/home"); }
EngineLine Podman(absl::string_view text) { return ReadEngineLine(true, Words(text), "/home"); }

std::string Named(absl::string_view text, const Environment& environment = {}) {
  return absl::StrJoin(NameSteps(Words(text), environment, "@T").arguments, " ");
}

TEST(EngineLine, FindsTheVerbBehindGlobalOptions) {
  EXPECT_EQ(Docker("run image").after_verb, 1);
  EXPECT_EQ(Docker("container create image").after_verb, 2);
  EXPECT_EQ(Docker("--context run -D run image").after_verb, 4);
  EXPECT_EQ(Podman("container --root /r run image").after_verb, 4);
  EXPECT_EQ(Podman("-r create image").action, Action::kCreate);
}

TEST(EngineLine, KeepsTheOptionsThatChooseTheEngine) {
  EXPECT_THAT(Docker("-Htcp://a -l debug --tls --config c run x").options,
              ElementsAre("--host=tcp://a", "--tls", "--config=/home/c"));
  EXPECT_THAT(Docker("-c=far run -c 512 x").options, ElementsAre("--context=far"));
  EXPECT_THAT(Podman("--noout -rc far run --root r x --root y").options,
              ElementsAre("--remote", "--connection=far", "--root=/home/r"));
}

TEST(EngineLine, KnowsWhenTheClientPassesSignalsOn) {
  for (const char* text : {"run x", "run --rm -it x -d", "run -e -d x", "run --detach=false x",
                           "start -ai x", "start x --attach", "attach x", "exec -i x sh"}) {
    EXPECT_TRUE(Docker(text).proxies_signals) << text;
  }
  for (const char* text : {"run -d x", "run --name n -itd x", "run --sig-proxy=false x", "create x",
                           "start x", "exec -d x sh"}) {
    EXPECT_FALSE(Docker(text).proxies_signals) << text;
  }
}

TEST(EngineLine, NamesTheContainersThatAreStartedOrEntered) {
  EXPECT_THAT(Docker("restart -t 3 a --signal INT b").containers, ElementsAre("a", "b"));
  EXPECT_THAT(Docker("exec -it -u root -e A=b c sh").containers, ElementsAre("c"));
}

TEST(EngineLine, LeavesAloneWhatStartsNothing) {
  for (const char* text :
       {"", "-v", "ps -a", "logs run", "run", "run --help", "start --help a", "-H", "buildx ls",
        "compose ps", "compose up --help", "service ls", "image rm run"}) {
    const EngineLine line = Docker(text);
    EXPECT_EQ(line.action, Action::kNothing) << text;
    EXPECT_THAT(line.unfollowed, IsEmpty()) << text;
  }
}

TEST(EngineLine, ReportsWhatCannotBeFollowed) {
  for (const char* text :
       {"compose -f f up -d", "service create x", "stack deploy s", "pod start p", "kube play f",
        "play kube f", "start --all", "run --pod new:p x"}) {
    EXPECT_NE(Podman(text).unfollowed, "") << text;
  }
}

TEST(EngineLine, LeavesOutWhatARelayTakesThePlaceOf) {
  EXPECT_EQ(Docker("--config c -H tcp://a --tlsverify -D run -H x").without_engine,
            Words("--config c -D run -H x"));
  const EngineLine compose = ReadComposeLine(Words("-f f --context far --verbose up"), "/");
  EXPECT_EQ(compose.without_engine, Words("-f f --verbose up"));
  EXPECT_THAT(compose.options, ElementsAre("--context=far"));
}

TEST(EngineLine, HandsABuilderOver) {
  EXPECT_TRUE(Docker("buildx create --use").hands_over);
  EXPECT_FALSE(Docker("buildx imagetools create x").hands_over);
}

TEST(EngineLine, KnowsWhenTheWorkEndsWithTheClient) {
  for (const char* text : {"run x", "exec c x", "start -a c", "compose exec a x",
                           "compose run --no-deps a", "buildx build ."}) {
    EXPECT_TRUE(Docker(text).waits) << text;
  }
  for (const char* text :
       {"run -d x", "run --restart=always x", "exec -d c x", "start c", "compose up -d",
        "compose start", "compose run a", "compose exec -dT a x", "compose up tests"}) {
    EXPECT_FALSE(Docker(text).waits) << text;
  }
}

TEST(SudoLine, FindsTheCommandAndHowToRunAnother) {
  const SudoLine line =
      ReadSudoLine(Words("-HEu ml A=1 DOCKER_HOST=unix:///s docker ps")).value_or(SudoLine());
  EXPECT_EQ(line.command_at, 4);
  EXPECT_EQ(line.same_way,
            Words("--non-interactive --set-home --preserve-env --user=ml DOCKER_HOST=unix:///s"));
  for (const char* text : {"", "-l docker run x", "-v", "A=1"})
    EXPECT_FALSE(ReadSudoLine(Words(text))) << text;
}

TEST(ApiCall, IsReadAsTheEngineRoutesIt) {
  using Api = ApiCall::Action;
  EXPECT_EQ(ReadApiCall("POST", "/v1.41/containers/create?name=a").action, Api::kCreate);
  EXPECT_EQ(ReadApiCall("POST", "http://d/containers/%63reate").action, Api::kCreate);
  EXPECT_EQ(ReadApiCall("GET", "/containers/create").action, Api::kNothing);
  EXPECT_EQ(ReadApiCall("POST", "/containers/create/start").container, "create");
  EXPECT_EQ(ReadApiCall("POST", "/containers/--all/start").action, Api::kNothing);
  EXPECT_EQ(ReadApiCall("POST", "/build?t=a&version=2").action, Api::kBuildKit);
  EXPECT_EQ(ReadApiCall("POST", "/v4.0.0/libpod/pods/p/start").action, Api::kPod);
  EXPECT_EQ(ReadApiCall("POST", "/").action, Api::kNothing);
}

TEST(ApiCall, GetsItsMarksAndKeepsTheRest) {
  const auto marked = [](absl::string_view target, const std::string& body) {
    const auto moved = [](const std::string& source) { return source == "/a" ? "/b" : source; };
    return MarkBody(ReadApiCall("POST", target), body,
                    {.labels = {std::pair("k", "v")}, .variables = {"J=1"}}, moved)
        .value_or("");
  };
  EXPECT_EQ(
      marked("/containers/create",
             R"({"Env":["J=2"],"HostConfig":{"Binds":["/a:/a:ro"],"Mounts":[{"Source":"/a"}]},)"
             R"("N":9007199254740993,"labels":null})"),
      R"({"Env":["J=1","J=2"],"HostConfig":{"Binds":["/b:/a:ro"],"Mounts":[{"Source":"/b"}]},)"
      R"("Labels":{"k":"v"},"N":9007199254740993})");
  EXPECT_EQ(marked("/v4.0.0/libpod/containers/create", R"({"env":{"A":"b"},"labels":{}})"),
            R"({"env":{"A":"b","J":"1"},"labels":{"k":"v"}})");
  for (const char* body : {"", "[]", R"({"Labels":[]})"})
    EXPECT_EQ(marked("/containers/create", body), "");
}

TEST(EngineLine, SaysWhereTheEngineMayBe) {
  const Environment far = {{"DOCKER_HOST", "tcp://far:2376"}, {"CONTAINER_HOST", "ssh://u:pw@far"}};
  EXPECT_EQ(RemoteHost(false, {}, {}), "");
  EXPECT_EQ(RemoteHost(false, {}, far), "tcp://far:2376");
  EXPECT_EQ(RemoteHost(false, {"--tls", "--host=unix:///s"}, far), "");
  EXPECT_EQ(RemoteHost(true, {}, far), "far");
  EXPECT_EQ(RemoteHost(true, {"--remote", "--url=unix:///s"}, {}), "");
  EXPECT_NE(RemoteHost(true, {"--remote"}, {}), "");
  EXPECT_NE(RemoteHost(true, {"--connection=c"}, {}), "");
}

TEST(SrunLine, PutsTheNameWhereItCannotBeTakenForAnythingElse) {
  EXPECT_EQ(Named("-N 2 -n4 /bin/app -J x"), "--job-name=app@T -N 2 -n4 /bin/app -J x");
  EXPECT_EQ(Named("--exclusive -K -l app"), "--job-name=app@T --exclusive -K -l app");
  EXPECT_EQ(Named("--mem 1G --unbuf app"), "--job-name=app@T --mem 1G --unbuf app");
  EXPECT_EQ(Named("--new --pty -- app"), "--job-name=app@T --new --pty -- app");
  EXPECT_EQ(Named("-n1 : -n2 b"), "--job-name=srun@T -n1 : --job-name=b@T -n2 b");
  EXPECT_EQ(Named("--wait 5 -J n app"), "--wait 5 -J n --job-name=n@T app");
  EXPECT_EQ(Named("--of-a-plugin python a.py"), "--job-name=a.py@T --of-a-plugin python a.py");
}

TEST(SrunLine, NeverMakesTheNameAnotherOptionsValue) {
  EXPECT_EQ(Named("-n1 -p"), "--job-name=srun@T -n1 -p");
  EXPECT_EQ(Named("--partition : app"), "--job-name=srun@T --partition : --job-name=app@T app");
}

TEST(SrunLine, KeepsTheUsersName) {
  for (const char* option : {"-J n", "-lJn", "--job-name n", "--job-n=n", "-J m -J n"}) {
    EXPECT_EQ(Named(absl::StrCat(option, " app")), absl::StrCat(option, " --job-name=n@T app"));
  }
  EXPECT_EQ(Named("app", {{"SLURM_JOB_NAME", "n"}}), "--job-name=n@T app");
  EXPECT_EQ(Named("app", {{"SLURM_JOB_NAME", "n"}, {"SLURM_JOB_ID", "7"}}), "--job-name=app@T app");
  EXPECT_EQ(Named("-Ja\nb app"), "-Ja\nb --job-name=a_b@T app");
}

TEST(SrunLine, DoesNotTakeTheCommandForTheValueOfASwitch) {
  EXPECT_EQ(Named("--async app -J x"), "--job-name=app@T --async app -J x");
  EXPECT_EQ(Named("--parsable app -J x"), "--job-name=app@T --parsable app -J x");
  const IsSwitch is_switch = [](const std::string& name) { return name == "new"; };
  const Argv arguments = Words("--mem 1G --new app --help");
  EXPECT_TRUE(ReadSrunLine(arguments, {}, is_switch).launches);
  EXPECT_EQ(NameSteps(arguments, {}, "@T", is_switch).arguments[0], "--job-name=app@T");
}

TEST(SrunLine, KnowsTheNameThatTheTasksWouldHaveHad) {
  const auto job_name = [](absl::string_view text, const Environment& environment) {
    return NameSteps(Words(text), environment, "@T").job_name;
  };
  const Environment inside = {{"SLURM_JOB_NAME", "job"}, {"SLURM_JOB_ID", "7"}};
  EXPECT_EQ(job_name("/bin/app", {}), "app");
  EXPECT_EQ(job_name("app", inside), "job");
  EXPECT_EQ(job_name("-J step app", inside), "step");
  EXPECT_EQ(job_name("a : b", inside), "job");
  EXPECT_EQ(job_name("-J a a : -J b b", inside), "");
}

TEST(SrunLine, KeepsTheTagOutOfTheNamesOfFiles) {
  EXPECT_EQ(Named("-o %x-%j -Jall a"), "-o %x-%j --output=./all-%j -Jall --job-name=all@T a");
  EXPECT_EQ(Named("-Jn% --err=l/%%x%3x a"),
            "-Jn% --job-name=n%@T --err=l/%%x%3x --error=l/%%xn%% a");
  EXPECT_EQ(Named("a", {{"SRUN_INPUT", "i/%x"}}), "--input=i/a --job-name=a@T a");
  EXPECT_EQ(Named("-o \\%x -e 5% a"), "--job-name=a@T -o \\%x -e 5% a");
  EXPECT_EQ(Named("-o %x a", {{"SLURM_JOB_ID", "7"}}), "--job-name=a@T -o %x a");
}

TEST(SrunLine, FindsTheAllocation) {
  const Environment inside = {{"SLURM_JOB_ID", "7"}};
  EXPECT_EQ(ReadSrunLine(Words("app --jobid=8"), inside).job_id, "7");
  EXPECT_EQ(ReadSrunLine(Words("--jobid 8 app"), inside).job_id, "8");
  EXPECT_EQ(ReadSrunLine(Words("-M c app"), {}).clusters, "c");
  EXPECT_NE(ReadSrunLine(Words("-M c,d app"), {}).unfollowed, "");
  EXPECT_FALSE(ReadSrunLine(Words("--version"), {}).launches);
}

TEST(KubectlLine, TellsWhatIsHandedOverFromWhatIsWaitedFor) {
  for (const auto& [words, expected] : std::map<std::string, std::string>{
           {"-n get apply -f f", "hands over"},
           {"create -f f --dry-run=none", "hands over"},
           {"create job j --image i -- app --help", "hands over"},
           {"run p --image i", "hands over"},
           {"run p -i --attach=false", "hands over"},
           {"run p --image i -- app -i", "hands over"},
           {"run --rm -it p --image i", "waits"},
           {"run p --image i --attach --restart=Never", "waits"},
           {"run p --image i --attach", "hands over, waits"},
           {"exec p -c c -- ls -h", "waits"},
           {"debug node/n -it --image i", "waits"},
           {"-n apply get pods", ""},
           {"create --dry-run=client job j", ""},
           {"create secret generic s", ""},
           {"rollout status deploy/d", ""},
           {"logs -f exec", ""},
           {"exec --help", ""},
       }) {
    const KubectlLine line = ReadKubectlLine(Words(words));
    EXPECT_EQ(absl::StrCat(line.hands_over ? "hands over" : "",
                           line.hands_over && line.waits ? ", " : "", line.waits ? "waits" : ""),
              expected)
        << words;
  }
}

JobLine Sbatch(absl::string_view text, absl::string_view script = "",
               const Environment& environment = {}) {
  return ReadJobLine("sbatch", Words(text), environment, script);
}

TEST(JobLine, KnowsWhetherTheProgramWaits) {
  for (const char* text : {"--wait f", "-W f", "-QWn1 f", "-n1 : --wait -n2 f", "--nice --wait"}) {
    EXPECT_TRUE(Sbatch(text).waits) << text;
  }
  for (const char* text : {"f --wait", "--wait-all-nodes 1 f", "-JW f", "--wrap=-W"}) {
    EXPECT_FALSE(Sbatch(text).waits) << text;
  }
  EXPECT_TRUE(Sbatch("f", "#!/bin/sh\n\n  # why\n#SBATCH -n1 --wait # now\nwork").waits);
  EXPECT_FALSE(Sbatch("f", "#!/bin/sh\n#SBATCH -n1 # --wait\nwork\n#SBATCH --wait").waits);
  EXPECT_TRUE(Sbatch("f", "", {{"SBATCH_WAIT", ""}}).waits);
  EXPECT_FALSE(Sbatch("f", "", {{"SBATCH_WAIT", "0"}}).waits);
  EXPECT_TRUE(ReadJobLine("salloc", Words("-n1 app --no-shell"), {}).waits);
  EXPECT_FALSE(ReadJobLine("salloc", Words("-n1 --no-shell"), {}).waits);
  EXPECT_FALSE(Sbatch("--wait --test-only f").submits);
}

TEST(JobLine, FindsTheScriptTheCommentAndTheCluster) {
  EXPECT_EQ(Sbatch("--wait f a").script, "f");
  EXPECT_EQ(Sbatch("--wait").script, "/dev/stdin");
  EXPECT_EQ(Sbatch("--wrap app").script, "");
  const char* script = "#!/bin/sh\n#SBATCH --comment='a #b' -Mc\n#SBATCH hetjob\n#SBATCH --comm=x";
  EXPECT_EQ(Sbatch("f", script).comment, "a #b");
  EXPECT_EQ(Sbatch("-n1 --comment d f", script).comment, "d");
  EXPECT_EQ(Sbatch("-n1 --comment d f", script).comment_place, 3);
  EXPECT_EQ(Sbatch("f", script).clusters, "c");
  EXPECT_EQ(Sbatch("f", script, {{"SBATCH_CLUSTERS", "e"}}).clusters, "e");
}

std::string Marked(absl::string_view text) {
  const std::optional<RaySubmission> line = RaySubmission::Read(Words(text));
  return line ? absl::StrJoin(line->Marked("M"), " ") : "";
}

TEST(RaySubmission, AddsToTheUsersMetadata) {
  EXPECT_EQ(Marked("job submit --working-dir . -- a --metadata-json {}"),
            "job submit --metadata-json={M} --working-dir . -- a --metadata-json {}");
  EXPECT_EQ(Marked("job submit --runtime-env=f a --metadata-json {U} b"),
            "job submit --runtime-env=f a --metadata-json {U} --metadata-json={M,U} b");
  EXPECT_THAT(Marked("--logging-level info job submit a"), HasSubstr(" --runtime-env-json={"));
  for (const char* text : {"job", "job stop a", "submit a", "job submit a --help"}) {
    EXPECT_EQ(Marked(text), "") << text;
  }
}

TEST(SshLine, HasOptionsOnBothSidesOfTheDestination) {
  const SshLine line = ReadSshLine(Words("-tp 2 -L 1:a:2 me@b -oUser=x -q ls -V"));
  EXPECT_EQ(line.destination, "me@b");
  EXPECT_EQ(line.command, "ls -V");
  EXPECT_EQ(line.command_at, 7);
  const std::vector<Option> login = LoginOptions(line);
  ASSERT_EQ(login.size(), 2);
  EXPECT_EQ(login[0].name + login[0].value + login[1].name + login[1].value, "p2oUser=x");
  EXPECT_EQ(ReadSshLine(Words("-- b -V x")).command, "-V x");
  EXPECT_EQ(ReadSshLine(Words("b -- -V x")).command, "-V x");
}

TEST(SshLine, StartsWorkUnlessItIsAQueryATunnelOrATransfer) {
  for (const char* line : {"a x", "a", "-f a x", "-p 2 b ls -V", "a rsync -a x y", "a scp x y"}) {
    EXPECT_TRUE(ReadSshLine(Words(line)).starts_work) << line;
  }
  for (const char* line : {"-V", "-G a", "a -N -L 1:b:2", "-W b:22 a", "-O exit a", "-s -- a sftp",
                           "a scp -t x", "a git-upload-pack 'r'", "a sudo rsync --server -e.x . y",
                           "-- a docker system dial-stdio", "-f a exec allstop far-side Cg"}) {
    EXPECT_FALSE(ReadSshLine(Words(line)).starts_work) << line;
  }
}

TEST(SshLine, DetachesWhereTheCommandShowsIt) {
  for (const char* command : {"nohup x >log 2>&1 &",
                              "x& y",
                              "(x &)",
                              "sh -c 'x &'",
                              "wait; x &",
                              "setsid x",
                              "tmux new -d x",
                              "screen -dmS a x",
                              "screen -d -m x",
                              "x >log 2>&1 &echo $!",
                              "docker run -itd x",
                              "sudo docker compose up --detach",
                              "x & y & wait $!",
                              "x & echo 'please wait'",
                              "x >log 2>&1&disown",
                              "curl h?a&",
                              "docker start x",
                              "docker run -v $(pwd):/w -d x",
                              "docker run -e 'A=b c' -d x",
                              "docker run $OPTS -d x",
                              "docker \\\n start x",
                              "tmux send -t s x Enter",
                              "screen -S s -X stuff x",
                              "ssh -f h x",
                              "timeout 1h ssh h x; :",
                              "sudo podman restart x",
                              "cd a && docker compose up --wait",
                              "docker run --restart always x",
                              "timeout 1h /usr/bin/docker run x"}) {
    EXPECT_TRUE(Detaches(command)) << command;
  }
  for (const char* command : {"",
                              "x && y",
                              "x >& log",
                              "x &>log",
                              "x 2>&1 |& y",
                              "x & y & wait",
                              "x & wait $!",
                              "sh -c 'x & y & wait'",
                              "for a in b c; do x & done; wait",
                              "x 0<&-",
                              "curl 'h?a&b'",
                              "tmux ls",
                              "screen -ls",
                              "docker run --device d x",
                              "docker start -a x",
                              "docker create x",
                              "ssh h x",
                              "ssh -fN -L 1:h:1 h",
                              "timeout 5 docker ps",
                              "timeout 5 y; docker run x"}) {
    EXPECT_FALSE(Detaches(command)) << command;
  }
}

TEST(CommandLines, SurviveAnyArguments) {
  Argv words =
      Words("- -- -= --= : -J -H -d -K --job-name --x container run start exec compose up");
  words.emplace_back();
  std::mt19937 random(1);
  for (int i = 0; i < 5000; ++i) {
    Argv arguments(random() % 6);
    for (std::string& argument : arguments) argument = words[random() % words.size()];
    EXPECT_LE(ReadEngineLine(i % 2 == 0, arguments, "/").after_verb, arguments.size());
    EXPECT_GT(NameSteps(arguments, {}, "@T").arguments.size(), arguments.size());
    ReadKubectlLine(arguments);
    EXPECT_LE(ReadSshLine(arguments).command_at, arguments.size());
    EXPECT_LE(ReadJobLine("sbatch", arguments, {}).comment_place, arguments.size());
  }
}

}  // namespace
}  // namespace allstop::resources
