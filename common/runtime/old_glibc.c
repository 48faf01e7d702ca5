// Debian 12's libstdc++.a refers to arc4random, which came with glibc 2.36. With this one instead,
// a program that has the C++ runtime linked in also starts on Ubuntu 22.04.
#include <errno.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/random.h>

__attribute__((visibility("hidden"))) uint32_t OwnArc4random(void) __asm__("arc4random");

uint32_t OwnArc4random(void) {
  uint32_t value = 0;
  while (getrandom(&value, sizeof value, 0) < 0) {
    if (errno != EINTR) abort();
  }
  return value;
}
