/* Prints the five likeliest ImageNet classes of a picture, by their numbers.
 * The library `resnet` is made from a model that takes 1x3x224x224 floats.
 *
 *   classify PICTURE.ppm
 */

#include "../library/driver.h"

#include <math.h>
#include <resnet.h>

enum { SIDE = 224, CLASSES = 1000, SHOWN = 5 };

static float image[3][SIDE][SIDE], scores[CLASSES];

static void require(int holds, const char *complaint) {
  if (!holds) {
    fprintf(stderr, "error: %s\n", complaint);
    exit(1);
  }
}

static void check(int status) {
  require(status == RESNET_SUCCESS, resnet_last_error());
}

/* Gives -1 if the header has no further number. */
static long readNumber(FILE *file) {
  long number;
  char comment[2];
  while (fscanf(file, " %1[#]", comment) == 1)
    require(fscanf(file, "%*[^\n]") != EOF, "the picture is cut short");
  return fscanf(file, "%9ld", &number) == 1 ? number : -1;
}

/* Samples the square in the picture's middle, in the units of the training. */
static void readPicture(const char *path) {
  static const float mean[] = {0.485f, 0.456f, 0.406f},
                     deviation[] = {0.229f, 0.224f, 0.225f};
  FILE *file = fopen(path, "rb");
  require(file != NULL, "cannot open the picture");
  int isPpm = fgetc(file) == 'P' && fgetc(file) == '6';
  long width = readNumber(file), height = readNumber(file);
  require(isPpm && width > 0 && height > 0 && readNumber(file) == 255,
          "the picture must be a binary PPM with 8 bits for each colour");
  long start = ftell(file) + 1, side = width < height ? width : height;
  for (int y = 0; y < SIDE; ++y) {
    for (int x = 0; x < SIDE; ++x) {
      long row = (height - side) / 2 + y * side / SIDE,
           column = (width - side) / 2 + x * side / SIDE;
      unsigned char pixel[3];
      require(!fseek(file, start + 3 * (row * width + column), SEEK_SET) &&
                  fread(pixel, 1, 3, file) == 3,
              "the picture is cut short");
      for (int c = 0; c < 3; ++c)
        image[c][y][x] = ((float)pixel[c] / 255 - mean[c]) / deviation[c];
    }
  }
  fclose(file);
}

static void printLikeliest(void) {
  double total = 0;
  for (int i = 0; i < CLASSES; ++i)
    total += exp(scores[i]);
  for (int rank = 0; rank < SHOWN; ++rank) {
    int best = 0;
    for (int i = 0; i < CLASSES; ++i)
      best = scores[i] > scores[best] ? i : best;
    printf("class %d: %.1f%%\n", best, 100 * exp(scores[best]) / total);
    scores[best] = -INFINITY;
  }
}

int main(int argc, char **argv) {
  require(argc == 2, "name one picture: classify PICTURE.ppm");
  readPicture(argv[1]);

  void *stream = openGpu();
  resnet_context *context;
  check(resnet_create(&context));
  void *input = gpuAllocate(sizeof image), *output = gpuAllocate(sizeof scores),
       *workspace = gpuAllocate(resnet_main_workspace_size(context));
  gpuUpload(input, image, sizeof image);
  check(resnet_main(context, input, output, workspace, stream));
  gpuWait(stream);
  gpuDownload(scores, output, sizeof scores);
  printLikeliest();

  gpuFree(workspace);
  gpuFree(output);
  gpuFree(input);
  resnet_destroy(context);
  return 0;
}
