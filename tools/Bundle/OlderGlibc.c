/* LLVM and libstdc++ call this where they were built on glibc 2.36. Defining it
 * here lets a bundle load on 2.34: Ubuntu 22.04, RHEL 9, Amazon Linux 2023. */

#include <stdint.h>
#include <stdlib.h>
#include <unistd.h>

uint32_t arc4random(void) {
  uint32_t value;
  if (getentropy(&value, sizeof value))
    abort();
  return value;
}
