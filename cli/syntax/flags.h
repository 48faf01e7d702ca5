// A thin layer over CLI11, which is slow to compile, with the kinds of value that Allstop has.
#pragma once

#include <functional>
#include <initializer_list>
#include <string>
#include <vector>

#include "common/base/protos.h"
#include "common/base/status.h"
#include "common/base/time.h"

namespace CLI {
class App;
}

namespace allstop::cli {

// Declares the flags of one command. A name without a dash is a positional argument. A name may end
// in " METAVAR", and starts with '!' if it is required. What is given to a Command has to outlive
// the parse.
class Command {
 public:
  using Take = std::function<absl::Status(const std::string&)>;

  explicit Command(CLI::App& app) : app_(&app) {}

  // `action` runs after the parse if the command line ends in this command.
  Command Sub(const std::string& name, const std::string& summary,
              std::function<void()> action = nullptr);

  Command& Footer(const std::string& text);
  Command& Flag(const std::string& name, const std::string& help, std::function<void()> set);
  Command& Flag(const std::string& name, const std::string& help, bool& target);

  Command& Value(const std::string& name, const std::string& help, Take take);
  Command& Values(const std::string& name, const std::string& help, Take take);

  Command& Text(const std::string& name, const std::string& help, std::string* target);
  Command& Texts(const std::string& name, const std::string& help,
                 std::vector<std::string>* target);
  Command& Texts(const std::string& name, const std::string& help, Repeated<std::string>* target);
  Command& Pairs(const std::string& name, const std::string& help, StringMap* target);
  Command& Duration(const std::string& name, const std::string& help,
                    std::function<void(absl::Duration)> set);

  // A time, or how long ago.
  Command& Time(const std::string& name, const std::string& help,
                std::function<void(absl::Time)> set);

  // Takes the names of `values` in an enum as people type them, such as "failed-nodes".
  Command& Choice(const std::string& name, const std::string& help,
                  const google::protobuf::EnumDescriptor* type, std::function<void(int)> set,
                  std::initializer_list<int> values = {});
  // The same for a flag that may be repeated, or list several with commas.
  Command& Choices(const std::string& name, const std::string& help,
                   const google::protobuf::EnumDescriptor* type, std::function<void(int)> add,
                   std::initializer_list<int> values = {});

 private:
  Command& Add(const std::string& name, const std::string& help, Take take, bool many);

  CLI::App* app_;
};

// Gives each word of a list with commas to `take`.
Command::Take EachOf(Command::Take take);

// Returns true if a command was chosen, and false if something like the help was printed instead.
absl::StatusOr<bool> ParseCommandLine(const std::vector<std::string>& arguments,
                                      const std::function<void(Command root)>& declare);

}  // namespace allstop::cli
