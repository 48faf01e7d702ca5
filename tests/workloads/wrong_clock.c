// With LD_PRELOAD, a wall clock that is off by the seconds in the file $WRONG_CLOCK, which holds
// one int64_t and may change at any time. The machine's own clock is left alone.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <linux/futex.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <time.h>
#include <unistd.h>

static const volatile int64_t* offset;
static int (*real_clock_gettime)(clockid_t, struct timespec*);
static long (*real_syscall)(long, ...);

// Other libraries' constructors may read the clock before this one's has run.
__attribute__((constructor)) static void SetUp(void) {
  if (offset != NULL) return;
  *(void**)&real_clock_gettime = dlsym(RTLD_NEXT, "clock_gettime");
  *(void**)&real_syscall = dlsym(RTLD_NEXT, "syscall");
  const char* path = getenv("WRONG_CLOCK");
  if (path == NULL) abort();
  const int file = open(path, O_RDONLY | O_CLOEXEC);
  offset = mmap(NULL, sizeof *offset, PROT_READ, MAP_SHARED, file, 0);
  if (offset == MAP_FAILED) abort();
  close(file);
}

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): libc's are reserved.
int clock_gettime(clockid_t clock, struct timespec* now) {
  SetUp();
  const int result = real_clock_gettime(clock, now);
  if (clock == CLOCK_REALTIME || clock == CLOCK_REALTIME_COARSE) now->tv_sec += *offset;
  return result;
}

time_t time(time_t* copy) {
  struct timespec now;
  clock_gettime(CLOCK_REALTIME, &now);
  if (copy != NULL) *copy = now.tv_sec;
  return now.tv_sec;
}

int gettimeofday(struct timeval* restrict result, void* restrict zone) {
  (void)zone;
  struct timespec now;
  clock_gettime(CLOCK_REALTIME, &now);
  TIMESPEC_TO_TIMEVAL(result, &now);
  return 0;
}

// Abseil's waits give the kernel a deadline on the wall clock, which has to be put right again.
long syscall(long number, ...) {
  SetUp();
  long words[6];
  va_list rest;
  va_start(rest, number);
  // NOLINTNEXTLINE(clang-analyzer-valist.Uninitialized): it was started on the line above.
  for (int i = 0; i < 6; ++i) words[i] = va_arg(rest, long);
  va_end(rest);
  struct timespec deadline;
  if (number == SYS_futex && (words[1] & FUTEX_CLOCK_REALTIME) != 0 && words[3] != 0) {
    deadline = *(const struct timespec*)words[3];  // NOLINT(performance-no-int-to-ptr)
    deadline.tv_sec -= *offset;
    words[3] = (long)&deadline;
  }
  return real_syscall(number, words[0], words[1], words[2], words[3], words[4], words[5]);
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
