/* A driver over the mock GPU. It logs the size of each upload in the file
 * `uploads`. If it can remove the file `damage`, the second candidate zeroes
 * the first input after each of its launches. */

#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <unistd.h>

#define NEXT(function) ((__typeof__(&(function)))dlsym(RTLD_NEXT, #function))

int cuMemsetD8_v2(uint64_t address, unsigned char value, size_t bytes);

static uint64_t input;
static size_t inputBytes;
static int candidates, damages;

int cuMemcpyHtoD_v2(uint64_t to, const void *from, size_t bytes) {
  FILE *log = fopen("uploads", "a");
  fprintf(log, "%zu\n", bytes);
  fclose(log);
  if (!input) {
    input = to;
    inputBytes = bytes;
  }
  return NEXT(cuMemcpyHtoD_v2)(to, from, bytes);
}

int cuModuleUnload(void *module) {
  damages = ++candidates == 1 && !unlink("damage");
  return NEXT(cuModuleUnload)(module);
}

int cuLaunchKernel(void *function, unsigned gridX, unsigned gridY,
                   unsigned gridZ, unsigned blockX, unsigned blockY,
                   unsigned blockZ, unsigned sharedBytes, void *stream,
                   void **parameters, void **extra) {
  int result =
      NEXT(cuLaunchKernel)(function, gridX, gridY, gridZ, blockX, blockY,
                           blockZ, sharedBytes, stream, parameters, extra);
  return damages && !result ? NEXT(cuMemsetD8_v2)(input, 0, inputBytes)
                            : result;
}
