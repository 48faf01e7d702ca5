// How `allstop exec` starts its reaper:
//
//   allstop-keeper --reap RUNTIME_DIRECTORY NEWS_FD ARGV_FD PLACE KIND
//
// The reaper inherits all that the command is to have. NEWS_FD is a packet socket to `allstop
// exec`, which gets ReaperNews and says nothing. ARGV_FD holds the program and then all of
// its arguments, with a NUL after each: they are not on the reaper's command line, where `pkill -f`
// would find it.
#pragma once

namespace allstop {

inline constexpr char kReaperOption[] = "--reap";
inline constexpr char kReaperName[] = "allstop-reaper";

// The PLACE of a command that takes the terminal. Any other word leaves that alone.
inline constexpr char kInForeground[] = "foreground";

// The KIND of a command that has come over ssh. Any other word means the part's own.
inline constexpr char kRemote[] = "remote";

}  // namespace allstop
