// Flags and kinds of value that several groups of commands have.
#pragma once

#include <functional>
#include <string>

#include "allstop/v1/job_service.pb.h"
#include "allstop/v1/node.pb.h"
#include "cli/syntax/flags.h"

namespace allstop::cli {

void DeclareFallback(Command& command, v1::FallbackPolicy* policy);
// With `overriding`, what is not given is the job's own.
void DeclareStopPolicy(Command& command, v1::StopPolicy* policy, bool overriding);
// Without `states`, --state takes any.
void DeclareJobFilter(Command& command, v1::JobFilter* filter,
                      std::initializer_list<int> states = {});
void DeclareContainment(Command& command, const std::string& help, std::string* target);

// --hostfile FILE. `take` gets the file's nodes as one host range.
void DeclareHostfile(Command& command, const std::string& help,
                     std::function<void(const std::string&)> take);

// From 1 to `most`.
Command::Take Number(int most, std::function<void(int)> set, int least = 1);

// For text that may be empty.
Command::Take Into(std::string* target);

}  // namespace allstop::cli
