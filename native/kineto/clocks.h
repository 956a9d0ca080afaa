// Reads a system clock. These sources are compiled on the user's machine, which lacks core/clock.h.
#pragma once

#include <time.h>

#include <cstdint>

namespace kinetrace {

inline int64_t now_ns(clockid_t clock) {
  timespec now;
  clock_gettime(clock, &now);
  return now.tv_sec * int64_t{1'000'000'000} + now.tv_nsec;
}

}  // namespace kinetrace
