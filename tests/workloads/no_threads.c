// With LD_PRELOAD, a machine that has no thread to give while the file $NO_THREADS exists.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): libc's are reserved.
int pthread_create(pthread_t* thread, const pthread_attr_t* attributes, void* (*run)(void*),
                   void* argument) {
  const char* flag = getenv("NO_THREADS");
  if (flag != NULL && access(flag, F_OK) == 0) return EAGAIN;
  __typeof__(pthread_create)* real = NULL;
  *(void**)&real = dlsym(RTLD_NEXT, "pthread_create");
  return real(thread, attributes, run, argument);
}
