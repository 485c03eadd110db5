/* Runs the functions of model.mlir at each batch size on the command line, and
 * checks them against plain loops. With --graph, the calls go through a CUDA
 * graph.
 *
 *   example [--graph] BATCH...
 */

#include "driver.h"

#include <math.h>
#include <model.h>
#include <string.h>

enum { SIDE = 8, CHANNELS = 64, HEADS = 2, LENGTH = 48, WIDTH = 64 };

/* f16 values, on the host and on the GPU. */
typedef struct {
  size_t count;
  uint16_t *host;
  void *gpu;
} Tensor;

/* Of either sign, and from 1/8 to 1. */
static Tensor randomTensor(size_t count) {
  Tensor tensor = {count, malloc(2 * count + 1), gpuAllocate(2 * count)};
  for (size_t i = 0; i < count; ++i)
    tensor.host[i] = (uint16_t)(0x3000 + rand() % 0xC00 + rand() % 2 * 0x8000);
  gpuUpload(tensor.gpu, tensor.host, 2 * count);
  return tensor;
}

static void freeTensor(Tensor tensor) {
  free(tensor.host);
  gpuFree(tensor.gpu);
}

static double at(Tensor tensor, size_t index) {
  int bits = tensor.host[index], exponent = bits >> 10 & 31,
      fraction = bits & 1023;
  double magnitude = exponent == 31 ? INFINITY
                     : exponent     ? ldexp(1024 + fraction, exponent - 25)
                                    : ldexp(fraction, -24);
  return bits >> 15 ? -magnitude : magnitude;
}

static int isWrong(double actual, double expected) {
  return fabs(actual - expected) > 2e-3 * (1 + fabs(expected));
}

static size_t checkBlock(Tensor x, Tensor filter, Tensor bias, Tensor y) {
  size_t wrong = 0;
  gpuDownload(y.host, y.gpu, 2 * y.count);
  for (size_t i = 0; i < y.count; ++i) {
    int k = (int)(i % CHANNELS), pixel = (int)(i / CHANNELS);
    double sum = at(bias, k) + at(x, i);
    for (int tap = 0; tap < 9; ++tap) {
      int down = tap / 3 - 1, right = tap % 3 - 1;
      int row = pixel / SIDE % SIDE + down, column = pixel % SIDE + right;
      if (row < 0 || row >= SIDE || column < 0 || column >= SIDE)
        continue;
      for (int c = 0; c < CHANNELS; ++c)
        sum += at(x, (pixel + down * SIDE + right) * CHANNELS + c) *
               at(filter, (k * CHANNELS + c) * 9 + tap);
    }
    wrong += isWrong(at(y, i), fmax(sum, 0));
  }
  return wrong;
}

static size_t checkAttention(Tensor q, Tensor k, Tensor v, Tensor o) {
  size_t wrong = 0;
  gpuDownload(o.host, o.gpu, 2 * o.count);
  for (size_t query = 0; query < o.count / WIDTH; ++query) {
    double total = 0, sums[WIDTH] = {0};
    for (size_t key = query - query % LENGTH; key <= query; ++key) {
      double score = 0;
      for (int d = 0; d < WIDTH; ++d)
        score += at(q, query * WIDTH + d) * at(k, key * WIDTH + d);
      double weight = exp(score / sqrt(WIDTH));
      total += weight;
      for (int d = 0; d < WIDTH; ++d)
        sums[d] += weight * at(v, key * WIDTH + d);
    }
    for (int d = 0; d < WIDTH; ++d)
      wrong += isWrong(at(o, query * WIDTH + d), sums[d] / total);
  }
  return wrong;
}

static void check(int status) {
  if (status != MODEL_SUCCESS) {
    fprintf(stderr, "error: %s\n", model_last_error());
    exit(1);
  }
}

typedef struct {
  model_context *context;
  Tensor filter, bias;
  void *packed, *stream;
  int usesGraph;
} Model;

/* Gives the number of wrong values. */
static size_t run(const Model *model, int64_t batch) {
  size_t pixels = batch * SIDE * SIDE * CHANNELS,
         features = batch * HEADS * LENGTH * WIDTH;
  Tensor x = randomTensor(pixels), y = randomTensor(pixels);
  Tensor q = randomTensor(features), k = randomTensor(features);
  Tensor v = randomTensor(features), o = randomTensor(features);
  /* Calls on one stream do not overlap, so they can share a workspace. */
  size_t forBlock = model_block_workspace_size(model->context, batch);
  size_t forAttention = model_attend_workspace_size(model->context, batch);
  void *workspace =
      gpuAllocate(forBlock > forAttention ? forBlock : forAttention);

  int usesGraph = model->usesGraph && batch > 0;
  if (usesGraph)
    beginGraph(model->stream);
  check(model_block(model->context, x.gpu, model->packed, y.gpu, batch,
                    workspace, model->stream));
  check(model_attend(model->context, q.gpu, k.gpu, v.gpu, o.gpu, batch,
                     workspace, model->stream));
  if (usesGraph)
    endAndReplayGraph(model->stream);
  gpuWait(model->stream);

  size_t wrong =
      checkBlock(x, model->filter, model->bias, y) + checkAttention(q, k, v, o);
  printf("batch %d: %zu of %zu values wrong\n", (int)batch, wrong,
         pixels + features);
  Tensor tensors[] = {x, y, q, k, v, o};
  for (int i = 0; i < 6; ++i)
    freeTensor(tensors[i]);
  gpuFree(workspace);
  return wrong;
}

int main(int argc, char **argv) {
  Model model = {.stream = openGpu()};
  check(model_create(&model.context));
  printf("kernels for %s\n", model_target(model.context));

  model.filter = randomTensor((size_t)CHANNELS * CHANNELS * 9);
  model.bias = randomTensor(CHANNELS);
  model.packed = gpuAllocate(model_block_packed_size(model.context));
  check(model_block_prepare(model.context, model.filter.gpu, model.bias.gpu,
                            model.packed, model.stream));

  size_t wrong = 0;
  for (int i = 1; i < argc; ++i) {
    char *end;
    long batch = strtol(argv[i], &end, 10);
    if (!strcmp(argv[i], "--graph")) {
      model.usesGraph = 1;
    } else if (end > argv[i] && !*end && batch >= 0 && batch <= 64) {
      wrong += run(&model, batch);
    } else {
      fprintf(stderr,
              "error: '%s' is neither --graph nor a batch from 0 to 64\n",
              argv[i]);
      exit(1);
    }
  }

  gpuWait(model.stream);
  gpuFree(model.packed);
  freeTensor(model.filter);
  freeTensor(model.bias);
  model_destroy(model.context);
  return wrong != 0;
}
