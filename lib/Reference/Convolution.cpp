#include "Rules.h"

using namespace convopt;
using namespace convopt::reference;

namespace {
/// A tensor whose axes are named by the letters of its layout.
struct Lettered {
  Lettered(TensorRef data, std::string layout)
      : data(std::move(data)), layout(std::move(layout)),
        steps(stepsOf(this->data->shape())) {}

  int64_t extent(char axis) const { return data->shape()[layout.find(axis)]; }
  int64_t step(char axis) const { return steps[layout.find(axis)]; }

  TensorRef data;
  std::string layout;
  Shape steps;
};

/// How windows slide along one spatial axis of an image.
struct Slide {
  char letter;
  int64_t extent, step; ///< Of the image.
  int64_t taps, stride, dilation, padStart, padEnd;

  int64_t padded() const { return padStart + extent + padEnd; }
  int64_t windows() const {
    return (padded() - dilation * (taps - 1) - 1) / stride + 1;
  }
  /// Where `position` of the padded axis lies in the image, unless in padding.
  std::optional<int64_t> offsetAt(int64_t position) const {
    position -= padStart;
    if (position < 0 || position >= extent)
      return std::nullopt;
    return position * step;
  }
  std::optional<int64_t> offsetOf(int64_t window, int64_t tap) const {
    return offsetAt(window * stride + tap * dilation);
  }
};
} // namespace

static std::string spatialLetters(const Tensor &image) {
  return StringRef("dhw").take_back(image.shape().size() - 2).str();
}

static Lettered imageOf(mlir::Operation *op, const TensorRef &input) {
  return {input, word(op, "layout", "nc" + spatialLetters(*input))};
}

static SmallVector<Slide> slidesOf(mlir::Operation *op, const Lettered &image,
                                   ArrayRef<int64_t> kernel) {
  size_t rank = kernel.size();
  Shape strides = integers(op, "strides", Shape(rank, 1));
  Shape dilations = integers(op, "dilations", Shape(rank, 1));
  Shape pads = integers(op, "pads", Shape(2 * rank, 0));
  SmallVector<Slide> slides;
  for (auto [i, letter] : llvm::enumerate(spatialLetters(*image.data)))
    slides.push_back({letter, image.extent(letter), image.step(letter),
                      kernel[i], strides[i], dilations[i], pads[i],
                      pads[rank + i]});
  return slides;
}

// y[n, o, p] = bias[o] + sum over taps r and the channels i of o's group of
//     x[n, group * I + i, p * stride + r * dilation - pad] * w[o, i, r]
TensorRef reference::conv(mlir::Operation *op, ArrayRef<TensorRef> operands) {
  Lettered x = imageOf(op, operands[0]);
  std::string letters = spatialLetters(*x.data);
  Lettered w(operands[1], word(op, "filter_layout", "oi" + letters));
  TensorRef bias = operands.size() > 2 ? operands[2] : nullptr;
  Shape kernel;
  for (char letter : letters)
    kernel.push_back(w.extent(letter));
  SmallVector<Slide> slides = slidesOf(op, x, kernel);

  std::string layout = word(op, "result_layout", x.layout);
  Shape shape(layout.size());
  shape[layout.find('n')] = x.extent('n');
  shape[layout.find('c')] = w.extent('o');
  for (const Slide &slide : slides)
    shape[layout.find(slide.letter)] = slide.windows();

  int64_t channels = w.extent('i');
  int64_t outputsPerGroup = w.extent('o') / integer(op, "groups", 1);
  auto rule = [=, precision = Precision(op)](int64_t index) {
    Shape at = coordinatesOf(index, shape);
    int64_t n = at[layout.find('n')], o = at[layout.find('c')];
    int64_t xStep = x.step('c'), wStep = w.step('i');

    // Where each tap that meets the image finds its first channel in x and w.
    using Taps = SmallVector<std::pair<int64_t, int64_t>, 64>;
    Taps taps = {{n * x.step('n') + o / outputsPerGroup * channels * xStep,
                  o * w.step('o')}};
    for (const Slide &slide : slides) {
      int64_t window = at[layout.find(slide.letter)];
      int64_t tapStep = w.step(slide.letter);
      Taps next;
      for (auto [inX, inW] : taps)
        for (int64_t tap = 0; tap < slide.taps; ++tap)
          if (std::optional<int64_t> offset = slide.offsetOf(window, tap))
            next.emplace_back(inX + *offset, inW + tap * tapStep);
      taps = std::move(next);
    }

    Sum sum;
    for (auto [inX, inW] : taps)
      for (int64_t i = 0; i < channels; ++i)
        sum.add((*x.data)[inX + i * xStep], (*w.data)[inW + i * wStep]);
    if (bias)
      sum.add((*bias)[o]);
    return precision.round(sum.estimate(precision));
  };
  return std::make_shared<Tensor>(shape, channels * llvm::product_of(kernel),
                                  rule);
}

namespace {
/// What one element of an im2win result holds.
struct WindowElement {
  int64_t n, channel;
  /// The output coordinates along all axes but the last.
  ArrayRef<int64_t> windows;
  int64_t column; ///< Along the padded last axis.
  int64_t tap;    ///< Row-major over all axes but the last.
};
} // namespace

static Estimate readWindow(const Lettered &x, ArrayRef<Slide> slides,
                           WindowElement element) {
  std::optional<int64_t> offset = slides.back().offsetAt(element.column);
  for (size_t axis = slides.size() - 1; offset && axis-- > 0;) {
    const Slide &slide = slides[axis];
    auto along =
        slide.offsetOf(element.windows[axis], element.tap % slide.taps);
    offset = along ? std::optional(*offset + *along) : std::nullopt;
    element.tap /= slide.taps;
  }
  if (!offset)
    return {};
  return (*x.data)[element.n * x.step('n') + element.channel * x.step('c') +
                   *offset];
}

// With P.. the windows along all axes but the last, W the padded width, and T
// the taps of all axes but the last, the result is one of
//
//   [N, C, P.., W * T]      channels-first
//   [N, P.., W * T, C]      channels-last
//   [N, P.., W, column]     each column's T * C values, then zeros
TensorRef reference::im2win(mlir::Operation *op, ArrayRef<TensorRef> operands) {
  Lettered x = imageOf(op, operands[0]);
  Shape kernel = integers(op, "kernel", Shape(x.layout.size() - 2, 1));
  SmallVector<Slide> slides = slidesOf(op, x, kernel);
  int64_t channels = x.extent('c'), width = slides.back().padded();
  int64_t taps = llvm::product_of(ArrayRef(kernel).drop_back());
  int64_t column = integer(op, "column", 0);
  bool channelsFirst = !column && word(op, "result_layout", x.layout)[1] == 'c';

  Shape shape = {x.extent('n')};
  if (channelsFirst)
    shape.push_back(channels);
  for (const Slide &slide : ArrayRef(slides).drop_back())
    shape.push_back(slide.windows());
  shape.push_back(column ? width : width * taps);
  if (!channelsFirst)
    shape.push_back(column ? column : channels);

  return std::make_shared<Tensor>(shape, 0, [=](int64_t index) -> Estimate {
    Shape coordinates = coordinatesOf(index, shape);
    ArrayRef<int64_t> at = coordinates;
    int64_t last = at.back(), beforeLast = at.drop_back().back();
    if (channelsFirst)
      return readWindow(
          x, slides,
          {at[0], at[1], at.drop_front(2), last / taps, last % taps});
    if (!column)
      return readWindow(
          x, slides,
          {at[0], last, at.drop_front(), beforeLast / taps, beforeLast % taps});
    if (last >= taps * channels)
      return {};
    return readWindow(
        x, slides,
        {at[0], last % channels, at.drop_front(), beforeLast, last / channels});
  });
}
