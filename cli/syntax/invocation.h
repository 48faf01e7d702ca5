#pragma once

#include <functional>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "cli/syntax/flags.h"
#include "cli/syntax/outcome.h"

namespace allstop::cli {

// What a command line says: the global options, each command's own, and which command is to run.
class Invocation {
 public:
  explicit Invocation(std::vector<std::string> after_dashes) : command_(std::move(after_dashes)) {}

  void DeclareGlobalOptions(Command& root);

  // Somewhere for flags to write to, which lasts as long as this object.
  template <typename T, typename... Arguments>
  T& New(Arguments... arguments) {
    const auto options = std::make_shared<T>(arguments...);
    kept_.push_back(options);
    return *options;
  }

  // What Command::Sub takes, for a command that needs no client config and for one that does.
  std::function<void()> Alone(std::function<Result()> action, Codes codes = Codes::kPlain);
  std::function<void()> Connected(std::function<Result(const Context&)> action,
                                  Codes codes = Codes::kPlain);

  // For a command that turns to this node's agent if the caller has no certificate.
  std::function<void()> WithJobs(std::function<Result(const JobContext&)> action,
                                 Codes codes = Codes::kPlain);

  Outcome Execute() const { return {action_(), codes_}; }

  // The words after --.
  const std::vector<std::string>& command() const { return command_; }
  bool json() const { return json_; }

 private:
  Result RunConnected(const std::function<Result(const Context&)>& action) const;

  std::vector<std::string> command_;
  std::string config_;
  bool json_ = false;
  std::vector<std::string> agents_;
  std::vector<std::shared_ptr<void>> kept_;
  std::function<Result()> action_;
  Codes codes_ = Codes::kPlain;
};

// In the order of the help.
void DeclareJobCommands(Invocation& line, Command& root);
void DeclareJobQueries(Invocation& line, Command& root);
void DeclareNodeCommands(Invocation& line, Command& root);
void DeclareSetupCommands(Invocation& line, Command& root);

}  // namespace allstop::cli
