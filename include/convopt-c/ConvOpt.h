/* convopt's C API: compile MLIR text, inspect the result, and launch it.
 *
 * Within one CONVOPT_API_VERSION, functions are added but never changed. Any
 * thread may call any function, and share a handle with others until it is
 * destroyed. Handles may be destroyed in any order, and destroying null does
 * nothing. A returned string lives as long as its handle. docs/c-api.md has an
 * example. */

#ifndef CONVOPT_C_CONVOPT_H
#define CONVOPT_C_CONVOPT_H

#include <stddef.h>
#include <stdint.h>

#define CONVOPT_API_VERSION 1

#ifdef __cplusplus
extern "C" {
#endif

typedef enum {
  CONVOPT_SUCCESS = 0,
  /* A wrong option, index, count, size or pointer. Nothing was launched. */
  CONVOPT_INVALID_ARGUMENT = 1,
  /* The text is malformed or unsupported, or no configuration fits it. */
  CONVOPT_COMPILE_ERROR = 2,
  /* There is no such device, its driver failed, or a kernel faulted. */
  CONVOPT_DEVICE_ERROR = 3
} ConvOptStatus;

typedef struct ConvOptDevice ConvOptDevice;
/* Compiled kernels and their launch plans. It belongs to no device. */
typedef struct ConvOptProgram ConvOptProgram;
/* A program, loaded onto a device. */
typedef struct ConvOptModule ConvOptModule;

/* The CONVOPT_API_VERSION that the library was built with. */
int convoptApiVersion(void);
/* "0.1.0" */
const char *convoptVersion(void);
/* Why this thread's latest failed call failed. It lives until the next. */
const char *convoptLastError(void);

/*===-- Devices -----------------------------------------------------------===*/

/* `kind` is "cuda", "emulator", or "auto", which is the emulator only if there
 * is no driver or no GPU; a driver that fails is an error. The device works in
 * its primary context, as PyTorch and the CUDA runtime do, and leaves the
 * caller's current context as it found it. Opening a device and compiling for
 * it create no context: the first call that needs one does. */
ConvOptStatus convoptDeviceOpen(const char *kind, int ordinal,
                                ConvOptDevice **device);
void convoptDeviceDestroy(ConvOptDevice *device);

/* "NVIDIA H100 80GB HBM3", or "emulator". */
const char *convoptDeviceName(const ConvOptDevice *device);
/* 90 for compute capability 9.0. */
int convoptDeviceCapability(const ConvOptDevice *device);
/* Nonzero for the emulator, even where it stands in for the system's driver. */
int convoptDeviceIsEmulator(const ConvOptDevice *device);

/* Memory is aligned to 256 bytes, and zero bytes give null. Free it before
 * destroying its device. Copies and fills use the default stream. */
ConvOptStatus convoptDeviceAllocate(ConvOptDevice *device, size_t bytes,
                                    void **pointer);
void convoptDeviceFree(ConvOptDevice *device, void *pointer);
ConvOptStatus convoptDeviceUpload(ConvOptDevice *device, void *to,
                                  const void *from, size_t bytes);
ConvOptStatus convoptDeviceDownload(ConvOptDevice *device, void *to,
                                    const void *from, size_t bytes);
ConvOptStatus convoptDeviceFill(ConvOptDevice *device, void *to, uint8_t value,
                                size_t bytes);
/* Waits for every stream. A kernel's fault shows here. */
ConvOptStatus convoptDeviceSynchronize(ConvOptDevice *device);

/*===-- Programs ----------------------------------------------------------===*/

/* Compiles the public functions of `length` bytes of MLIR, or an ONNX model.
 * Each option is one of conv-compile's, without the dashes:
 *
 *   "target=sm_80"    "config=im2win=off,tile_m=128"    "dim=h=64:2048"
 *   "cache=FILE"      "require-tuned"                     "precision=f16"
 *
 * or "name=conv.mlir", the file that errors name, and beside which a model's
 * external data lies. With no target it takes `device`'s; if that is null or
 * the emulator, the first GPU's, else sm_80.
 *
 * "kernel-cache=FOLDER" keeps the program and its cubin there, and takes them
 * from there while the text, the options, the compiler and the tuning cache's
 * answers stay the same. "kernel-cache-limit=BYTES" replaces its bound, 1 GiB.
 * "kernel-cache" alone takes both from the environment, as Python does.
 */
ConvOptStatus convoptCompile(const char *text, size_t length,
                             const char *const *options, size_t optionCount,
                             const ConvOptDevice *device,
                             ConvOptProgram **program);
void convoptProgramDestroy(ConvOptProgram *program);

/* What compiling warned of, such as a broken cache, a line each; or "". Running
 * ptxas, also to load a module, may add lines. */
const char *convoptProgramWarnings(const ConvOptProgram *program);
/* The JSON of conv-compile --explain=json: the kernels with their
 * configurations, and each function's sizes, tensors and launches. A function's
 * index is its place there. Registers and spills appear once
 * convoptProgramCubin has succeeded. */
const char *convoptProgramDescription(const ConvOptProgram *program);
const char *convoptProgramPtx(const ConvOptProgram *program);
/* Runs ptxas, the first time. */
ConvOptStatus convoptProgramCubin(ConvOptProgram *program, const void **bytes,
                                  size_t *length);

/* With a null or empty `name`, finds the only function, else `main`. */
ConvOptStatus convoptProgramFindFunction(const ConvOptProgram *program,
                                         const char *name, uint32_t *function);

/* Below, `sizes` are the values of a function's independent `?` extents, in the
 * order of its description, and tensors are its arguments, then its results. */

/* Gives one tensor's extents, and its strides in elements. `rank` must be the
 * tensor's. */
ConvOptStatus convoptProgramTensorLayout(const ConvOptProgram *program,
                                         uint32_t function,
                                         const int64_t *sizes, size_t sizeCount,
                                         size_t tensor, int64_t *shape,
                                         int64_t *strides, size_t rank);
/* The workspace serves these sizes and all smaller ones. It includes room for
 * the packed weights, which convoptModuleLaunchPrepared does not need. */
ConvOptStatus convoptProgramWorkspaceSize(const ConvOptProgram *program,
                                          uint32_t function,
                                          const int64_t *sizes,
                                          size_t sizeCount, size_t *bytes);
/* What convoptModulePrepare fills; 0 with no `convopt.weight` arguments. */
ConvOptStatus convoptProgramPackedSize(const ConvOptProgram *program,
                                       uint32_t function, size_t *bytes);

/*===-- Launching ---------------------------------------------------------===*/

/* Uploads the kernels and the constants, and waits for that. */
ConvOptStatus convoptModuleLoad(ConvOptDevice *device,
                                const ConvOptProgram *program,
                                ConvOptModule **module);
/* Its launches must have finished. */
void convoptModuleDestroy(ConvOptModule *module);

/* Checks every size and pointer, then enqueues the function's kernels on
 * `stream`, a CUstream or null. It neither allocates device memory nor waits,
 * so a CUDA graph can capture it. The workspace is aligned to 16 bytes, needs
 * no initialising, and serves one call at a time. Weights are packed anew. */
ConvOptStatus convoptModuleLaunch(const ConvOptModule *module,
                                  uint32_t function, const int64_t *sizes,
                                  size_t sizeCount, const void *const *tensors,
                                  size_t tensorCount, void *workspace,
                                  size_t workspaceBytes, void *stream);

/* These two do the same in two steps. The first enqueues the work that depends
 * on `convopt.weight` arguments alone, and reads no other entry of `tensors`.
 * It fills `packed`, which is aligned to 16 bytes, and which the second reads
 * in the weights' place, for any sizes and any number of calls. */
ConvOptStatus convoptModulePrepare(const ConvOptModule *module,
                                   uint32_t function,
                                   const void *const *tensors,
                                   size_t tensorCount, void *packed,
                                   size_t packedBytes, void *stream);
ConvOptStatus convoptModuleLaunchPrepared(
    const ConvOptModule *module, uint32_t function, const int64_t *sizes,
    size_t sizeCount, const void *const *tensors, size_t tensorCount,
    const void *packed, void *workspace, size_t workspaceBytes, void *stream);

/*===-- Counters ----------------------------------------------------------===*/

typedef enum {
  /* Kernels that were launched. */
  CONVOPT_LAUNCHES = 0,
  /* Programs that were compiled. */
  CONVOPT_COMPILATIONS = 1,
  /* Programs that came from a kernel cache instead. */
  CONVOPT_DISK_HITS = 2,
  /* Cubins that ptxas made for a program's own architecture. */
  CONVOPT_ASSEMBLIES = 3
} ConvOptCounter;

/* Of the functions above, in this process. An unknown counter gives 0. */
uint64_t convoptCount(ConvOptCounter counter);
/* convoptCount(CONVOPT_LAUNCHES) */
uint64_t convoptLaunchCount(void);

#ifdef __cplusplus
} /* extern "C" */
#endif

#endif /* CONVOPT_C_CONVOPT_H */
