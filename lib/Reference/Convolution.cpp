#include "Rules.h"

#include "mlir/IR/BuiltinTypes.h"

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

  /// Where the image is a transposed convolution's input: the result's extent,
  /// and where the pixel lies that `tap` carries to its `position`, if one
  /// does.
  int64_t transposedExtent() const {
    return (extent - 1) * stride + dilation * (taps - 1) + 1 - padStart -
           padEnd;
  }
  std::optional<int64_t> sourceOf(int64_t position, int64_t tap) const {
    position += padStart - tap * dilation;
    if (position < 0 || position % stride || position / stride >= extent)
      return std::nullopt;
    return position / stride * step;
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

/// The extents of `filter` along its spatial axes.
static Shape kernelOf(const Lettered &filter, StringRef letters) {
  return llvm::map_to_vector<6>(
      letters, [&](char letter) { return filter.extent(letter); });
}

namespace {
/// Where the terms of a sum lie in its two operands.
class Terms {
public:
  using Offsets = std::pair<int64_t, int64_t>;
  explicit Terms(Offsets first) : all{first} {}

  /// Takes each term once for each of `count` places, but for those where
  /// `offsetsAt` gives nothing.
  void spread(int64_t count,
              llvm::function_ref<std::optional<Offsets>(int64_t)> offsetsAt) {
    SmallVector<Offsets, 64> next;
    for (int64_t place = 0; place < count; ++place)
      if (std::optional<Offsets> more = offsetsAt(place))
        for (auto [inA, inB] : all)
          next.emplace_back(inA + more->first, inB + more->second);
    all = std::move(next);
  }

  /// Sums them, and as many again at each of `count` multiples of `steps`.
  Sum sum(const Tensor &a, const Tensor &b, int64_t count,
          Offsets steps) const {
    Sum sum;
    for (auto [inA, inB] : all)
      for (int64_t i = 0; i < count; ++i)
        sum.add(a[inA + i * steps.first], b[inB + i * steps.second]);
    return sum;
  }

private:
  SmallVector<Offsets, 64> all;
};
} // namespace

static std::optional<Terms::Offsets> beside(std::optional<int64_t> inImage,
                                            int64_t inOther) {
  return inImage ? std::optional(Terms::Offsets(*inImage, inOther))
                 : std::nullopt;
}

// y[n, o, p] = bias[o] + sum over taps r and the channels i of o's group of
//     x[n, group * I + i, p * stride + r * dilation - pad] * w[o, i, r]
TensorRef reference::conv(mlir::Operation *op, ArrayRef<TensorRef> operands) {
  Lettered x = imageOf(op, operands[0]);
  std::string letters = spatialLetters(*x.data);
  Lettered w(operands[1], word(op, "filter_layout", "oi" + letters));
  TensorRef bias = operands.size() > 2 ? operands[2] : nullptr;
  Shape kernel = kernelOf(w, letters);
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
    Terms terms({n * x.step('n') + o / outputsPerGroup * channels * x.step('c'),
                 o * w.step('o')});
    for (const Slide &slide : slides)
      terms.spread(slide.taps, [&](int64_t tap) {
        return beside(slide.offsetOf(at[layout.find(slide.letter)], tap),
                      tap * w.step(slide.letter));
      });
    Sum sum = terms.sum(*x.data, *w.data, channels, {x.step('c'), w.step('i')});
    if (bias)
      sum.add((*bias)[o]);
    return precision.round(sum.estimate(precision));
  };
  return std::make_shared<Tensor>(shape, channels * llvm::product_of(kernel),
                                  rule);
}

static ArrayRef<int64_t> declaredShape(mlir::Operation *op) {
  return llvm::cast<mlir::ShapedType>(op->getResult(0).getType()).getShape();
}

// y[n, group * O + o, q] = bias[group * O + o] + sum over the channels i of the
//     group, and all p and r with p * stride + r * dilation - pad = q, of
//     x[n, i, p] * w[i, o, r]
TensorRef reference::convTranspose(mlir::Operation *op,
                                   ArrayRef<TensorRef> operands) {
  Lettered x = imageOf(op, operands[0]);
  std::string letters = spatialLetters(*x.data);
  Lettered w(operands[1], word(op, "filter_layout", "io" + letters));
  TensorRef bias = operands.size() > 2 ? operands[2] : nullptr;
  Shape kernel = kernelOf(w, letters);
  SmallVector<Slide> slides = slidesOf(op, x, kernel);
  int64_t groups = integer(op, "groups", 1);
  int64_t channels = w.extent('i') / groups, outputsPerGroup = w.extent('o');

  // Only a static extent can carry output padding.
  std::string layout = word(op, "result_layout", x.layout);
  Shape shape(declaredShape(op));
  shape[layout.find('n')] = x.extent('n');
  for (const Slide &slide : slides)
    if (int64_t &extent = shape[layout.find(slide.letter)];
        mlir::ShapedType::isDynamic(extent))
      extent = slide.transposedExtent();

  auto rule = [=, precision = Precision(op)](int64_t index) {
    Shape at = coordinatesOf(index, shape);
    int64_t n = at[layout.find('n')], c = at[layout.find('c')];
    int64_t first = c / outputsPerGroup * channels;
    Terms terms({n * x.step('n') + first * x.step('c'),
                 first * w.step('i') + c % outputsPerGroup * w.step('o')});
    for (const Slide &slide : slides)
      terms.spread(slide.taps, [&](int64_t tap) {
        return beside(slide.sourceOf(at[layout.find(slide.letter)], tap),
                      tap * w.step(slide.letter));
      });
    Sum sum = terms.sum(*x.data, *w.data, channels, {x.step('c'), w.step('i')});
    if (bias)
      sum.add((*bias)[c]);
    return precision.round(sum.estimate(precision));
  };
  return std::make_shared<Tensor>(shape, channels * llvm::product_of(kernel),
                                  rule);
}

// dw[o, i, r] = sum over n and p of
//     x[n, group * I + i, p * stride + r * dilation - pad] * dy[n, o, p]
TensorRef reference::convFilterGrad(mlir::Operation *op,
                                    ArrayRef<TensorRef> operands) {
  Lettered x = imageOf(op, operands[0]);
  Lettered dy(operands[1], word(op, "result_layout", x.layout));
  std::string letters = spatialLetters(*x.data);
  std::string layout = word(op, "filter_layout", "oi" + letters);
  Shape shape(declaredShape(op)), kernel;
  for (char letter : letters)
    kernel.push_back(shape[layout.find(letter)]);
  SmallVector<Slide> slides = slidesOf(op, x, kernel);

  int64_t channels = shape[layout.find('i')];
  int64_t outputsPerGroup = dy.extent('c') / integer(op, "groups", 1);
  auto rule = [=, precision = Precision(op)](int64_t index) {
    Shape at = coordinatesOf(index, shape);
    int64_t o = at[layout.find('o')], i = at[layout.find('i')];
    Terms terms(
        {(o / outputsPerGroup * channels + i) * x.step('c'), o * dy.step('c')});
    for (const Slide &slide : slides)
      terms.spread(dy.extent(slide.letter), [&](int64_t window) {
        return beside(slide.offsetOf(window, at[layout.find(slide.letter)]),
                      window * dy.step(slide.letter));
      });
    Sum sum = terms.sum(*x.data, *dy.data, x.extent('n'),
                        {x.step('n'), dy.step('n')});
    return precision.round(sum.estimate(precision));
  };
  return std::make_shared<Tensor>(
      shape, std::max<int64_t>(dy.data->size() / dy.extent('c'), 1), rule);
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
