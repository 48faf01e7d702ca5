#pragma once

#include <cstddef>
#include <map>
#include <string>
#include <vector>

#include "common/model/history.h"
#include "head/core/jobs/job.h"

namespace allstop::head {

// The jobs that are in memory: all unfinished ones, and finished ones while somebody needs them.
//
// Ids are never reused and cancels are sticky, so it is a grave mistake to take a job that is not
// in memory for one that does not exist. Whoever names an id therefore pins it, and waits until the
// table Knows it. Find ends the program if that was left out.
class JobTable {
 public:
  // Whether memory tells the whole truth about the id. A malformed id can have no job.
  bool Knows(const std::string& id) const;

  // For an id that the table Knows. Null if there is no such job.
  const Job* Find(const std::string& id) const;
  Job* Find(const std::string& id);

  // For a job that is unfinished or pinned.
  const Job& at(const std::string& id) const;
  Job& at(const std::string& id);

  // For any id. Null does not mean that there is no such job.
  const Job* InMemory(const std::string& id) const;

  // Every unfinished job, and those that have ended since the last call of SetAsideEnded.
  std::map<std::string, Job>& open() { return open_; }
  const std::map<std::string, Job>& open() const { return open_; }
  const std::map<std::string, Job>& finished() const { return finished_; }

  // Adds a job that is not in memory. `recalled_bytes` is its size if it comes from the history.
  Job& Add(Job job, size_t recalled_bytes = 0);
  // Returns their ids. References to the jobs stay valid.
  std::vector<std::string> SetAsideEnded();
  // For a finished job that is in the history, and is not pinned.
  void Drop(const std::string& id);

  // The size of the jobs in memory that have been read back from the history.
  size_t recalled_bytes() const { return recalled_total_; }

  // While an id is pinned, its job stays in memory. If it is not there, it is looked up.
  void Pin(const std::string& id) { look_ups_.Pin(id, InMemory(id) != nullptr); }
  LookUps& look_ups() { return look_ups_; }
  const LookUps& look_ups() const { return look_ups_; }

 private:
  // They are apart so that the work of a tick does not grow with the finished jobs, of which an
  // older release's store may bring millions.
  std::map<std::string, Job> open_;
  std::map<std::string, Job> finished_;
  std::map<std::string, size_t> recalled_;
  size_t recalled_total_ = 0;
  LookUps look_ups_;
};

}  // namespace allstop::head
