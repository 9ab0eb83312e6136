// The INR of inr.py with (leaky) ReLU, for many pictures. fast_inr.py calls it.
//
// A few dozen points go through all layers while they are in the first-level cache, so no
// activation reaches memory. The backward pass computes them again, in the same order of sums.
// On request, and on a CPU that has it, that pass multiplies in bfloat16 and adds up in float32.

#include <stdint.h>
#ifdef __AVX512BF16__
#include <immintrin.h>
#endif

#include <algorithm>
#include <new>
#include <vector>

#define INLINE inline __attribute__((always_inline))
#define UNROLL _Pragma("GCC unroll 8")

// Mirrored by _Job in fast_inr.py. All arrays are contiguous.
struct Job {
  int64_t pictures, points, layers, tasks, threads, bf16;
  double slope;
  const int64_t* widths;           // Of the features, then of each layer's output.
  const float* const* weights;     // For each layer, (pictures, outputs, inputs).
  const float* const* biases;      // For each layer, (outputs).
  const float* features;           // (width, points); in `backward`, (points, padded width).
  float* colours;                  // (pictures, channels, points); in `backward`, their gradient.
  float* const* weight_gradients;  // As the weights.
  float* const* bias_gradients;    // For each layer, (pictures, outputs).
  float* feature_gradients;        // (tasks, points, padded width), zeroed; or null.
};

namespace {

// A block of sums is ROWS x VECTORS registers: half of those that the CPU has.
#if defined(__AVX512F__)
constexpr int LANES = 16, ROWS = 8, VECTORS = 2;
#elif defined(__AVX__)
constexpr int LANES = 8, ROWS = 4, VECTORS = 2;
#elif defined(__aarch64__)
constexpr int LANES = 4, ROWS = 4, VECTORS = 4;
#else
constexpr int LANES = 4, ROWS = 4, VECTORS = 2;
#endif
constexpr int64_t FORWARD_TILE = LANES * VECTORS, BACKWARD_TILE = 64, SPAN = 1024;  // Points.

typedef float Lanes __attribute__((vector_size(4 * LANES), may_alias));

int64_t vectors_for(int64_t count) { return (count + LANES - 1) / LANES; }

// Rows of whole vectors, with zeros past the last column.
class Matrix {
 public:
  Matrix(int64_t rows, int64_t columns)
      : vectors(vectors_for(columns)), storage_(rows * vectors) {}
  Lanes* row(int64_t index) { return &storage_[index * vectors].lanes; }
  float* numbers(int64_t index = 0) { return reinterpret_cast<float*>(row(index)); }
  void clear() { std::fill(storage_.begin(), storage_.end(), Aligned{}); }
  const int64_t vectors;

 private:
  struct alignas(sizeof(Lanes)) Aligned {
    Lanes lanes;
  };
  std::vector<Aligned> storage_;
};

#ifdef __AVX512BF16__
constexpr bool HAS_BF16 = true;

INLINE Lanes add_pairs(Lanes sum, float left, Lanes right) {
  return _mm512_dpbf16_ps(sum, (__m512bh)_mm512_set1_ps(left), (__m512bh)right);
}

// Round to bfloat16, and pack each two neighbouring columns, or rows, into the place of one float.
void pair_columns(Matrix& from, int64_t rows, Matrix& to) {
  for (int64_t r = 0; r < rows; r++) {
    auto* halves = reinterpret_cast<__m256i*>(to.row(r));
    for (int64_t v = 0; v < from.vectors; v++) {
      halves[v] = (__m256i)_mm512_cvtneps_pbh(from.row(r)[v]);
    }
  }
}

void pair_rows(Matrix& from, int64_t rows, Matrix& to) {
  typedef uint32_t Bits __attribute__((vector_size(4 * LANES)));
  for (int64_t r = 0; r < rows; r += 2) {
    for (int64_t v = 0; v < from.vectors; v++) {
      const Bits low = (Bits)from.row(r)[v] + 0x8000;
      const Bits high = r + 1 < rows ? (Bits)from.row(r + 1)[v] + 0x8000 : Bits{};
      to.row(r / 2)[v] = (Lanes)(low >> 16 | (high & 0xffff0000));
    }
  }
}
#else
constexpr bool HAS_BF16 = false;
INLINE Lanes add_pairs(Lanes sum, float, Lanes) { return sum; }
void pair_columns(Matrix&, int64_t, Matrix&) {}
void pair_rows(Matrix&, int64_t, Matrix&) {}
#endif

// left (rows, depth) times right (depth, vectors). If `paired`, each step of depth is two.
template <bool paired = false>
struct Product {
  int64_t rows, depth, vectors;
  const float* left;
  int64_t row_stride, depth_stride;
  const Lanes* right;
};

template <int R, int V, bool paired, typename Start, typename Finish>
INLINE void multiply_block(const Product<paired>& p, int64_t row, int64_t vector, Start start,
                           Finish finish) {
  Lanes sums[R][V];
  UNROLL for (int r = 0; r < R; r++) {
    UNROLL for (int v = 0; v < V; v++) sums[r][v] = start(row + r, vector + v);
  }
  const float* left = p.left + row * p.row_stride;
  const Lanes* right = p.right + vector;
  for (int64_t k = 0; k < p.depth; k++, left += p.depth_stride, right += p.vectors) {
    UNROLL for (int r = 0; r < R; r++) {
      const float x = left[r * p.row_stride];
      UNROLL for (int v = 0; v < V; v++) {
        sums[r][v] = paired ? add_pairs(sums[r][v], x, right[v]) : sums[r][v] + x * right[v];
      }
    }
  }
  UNROLL for (int r = 0; r < R; r++) {
    UNROLL for (int v = 0; v < V; v++) finish(row + r, vector + v, sums[r][v]);
  }
}

// Each sum begins at start(row, vector) and is handed to finish(row, vector, sum).
template <int R = ROWS, bool paired, typename Start, typename Finish>
INLINE void multiply(const Product<paired> p, Start start, Finish finish, int64_t row = 0) {
  for (; row + R <= p.rows; row += R) {
    if (paired && p.vectors == 3) {  // A lone third vector would leave the units waiting.
      multiply_block<R, 3>(p, row, 0, start, finish);
      continue;
    }
    int64_t v = 0;
    for (; v + VECTORS <= p.vectors; v += VECTORS) {
      multiply_block<R, VECTORS>(p, row, v, start, finish);
    }
    for (; v < p.vectors; v++) multiply_block<R, 1>(p, row, v, start, finish);
  }
  if constexpr (R > 3) multiply<3>(p, start, finish, row);  // Three colours are one block.
  if constexpr (R == 3) multiply<1>(p, start, finish, row);
}

template <bool paired>
INLINE void add_product(const Product<paired> p, Lanes* sums) {
  const int64_t n = p.vectors;
  multiply(
      p, [=](int64_t r, int64_t v) { return sums[r * n + v]; },
      [=](int64_t r, int64_t v, Lanes sum) { sums[r * n + v] = sum; });
}

INLINE Lanes leak(Lanes gate, Lanes value, float slope) { return gate > 0 ? value : value * slope; }

const float* weight_of(const Job& job, int64_t layer, int64_t picture) {
  return job.weights[layer] + picture * job.widths[layer] * job.widths[layer + 1];
}

// One point in each lane, so that the weights serve as they are stored.
void forward_task(const Job& job, int64_t task) {
  const int64_t width = job.widths[0], channels = job.widths[job.layers];
  const int64_t widest = *std::max_element(job.widths + 1, job.widths + job.layers + 1);
  Matrix features(SPAN / FORWARD_TILE * width, FORWARD_TILE);
  Matrix values[2] = {{widest, FORWARD_TILE}, {widest, FORWARD_TILE}};

  const int64_t items = (job.points + SPAN - 1) / SPAN * job.pictures;
  const int64_t first = items * task / job.tasks, end = items * (task + 1) / job.tasks;
  for (int64_t item = first; item < end; item++) {
    const int64_t picture = item % job.pictures, span = item / job.pictures * SPAN;
    const int64_t span_end = std::min(span + SPAN, job.points);
    for (int64_t point = span, tile = 0; point < span_end; point += FORWARD_TILE, tile++) {
      const int64_t count = std::min(FORWARD_TILE, span_end - point);
      if (item == first || picture == 0) {
        for (int64_t i = 0; i < width; i++) {
          const float* source = job.features + i * job.points + point;
          std::copy_n(source, count, features.numbers(tile * width + i));
        }
      }
      const Lanes* input = features.row(tile * width);
      for (int64_t layer = 0; layer < job.layers; layer++) {
        const int64_t inputs = job.widths[layer], outputs = job.widths[layer + 1];
        const float *bias = job.biases[layer], slope = layer + 1 < job.layers ? job.slope : 1;
        Lanes* output = values[layer % 2].row(0);
        multiply(
            Product<>{outputs, inputs, VECTORS, weight_of(job, layer, picture), inputs, 1, input},
            [=](int64_t r, int64_t) { return bias[r] - Lanes{}; },
            [=](int64_t r, int64_t v, Lanes x) { output[r * VECTORS + v] = leak(x, x, slope); });
        input = output;
      }
      for (int64_t channel = 0; channel < channels; channel++) {
        float* target = job.colours + (picture * channels + channel) * job.points + point;
        std::copy_n(values[(job.layers - 1) % 2].numbers(channel), count, target);
      }
    }
  }
}

// A factor of products. In bfloat16, they read copies that are paired along their depth.
template <bool bf16>
struct Factor : Matrix {
  Factor(int64_t rows, int64_t columns)
      : Matrix(rows, columns), copy_(bf16 ? rows : 0, columns) {}

  // Each is valid until the next call of either.
  Matrix& along_columns(int64_t rows) { return bf16 ? paired(pair_columns, rows) : *this; }
  Matrix& along_rows(int64_t rows) { return bf16 ? paired(pair_rows, rows) : *this; }

 private:
  Matrix& paired(void (*pair)(Matrix&, int64_t, Matrix&), int64_t rows) {
    pair(*this, rows, copy_);
    return copy_;
  }
  Matrix copy_;
};

// A layer in the backward pass. One unit is in each lane, so sums over points need no shuffles.
template <bool bf16>
struct Layer {
  static int64_t steps(int64_t depth) { return bf16 ? (depth + 1) / 2 : depth; }

  Layer(int64_t inputs, int64_t outputs)
      : inputs(inputs), outputs(outputs), bias(1, outputs), weight_gradient(outputs, inputs),
        bias_gradient(1, outputs), weight(outputs, inputs), transposed(inputs, outputs),
        input(BACKWARD_TILE, inputs), pull(BACKWARD_TILE, outputs) {}

  void begin_picture(const float* own_weight, const float* own_bias) {
    for (int64_t o = 0; o < outputs; o++) {
      std::copy_n(own_weight + o * inputs, inputs, weight.numbers(o));
      for (int64_t i = 0; i < inputs; i++) transposed.numbers(i)[o] = own_weight[o * inputs + i];
    }
    to_inputs = weight.along_rows(outputs).row(0);
    to_outputs = transposed.along_rows(inputs).row(0);
    std::copy_n(own_bias, outputs, bias.numbers());
    weight_gradient.clear();
    bias_gradient.clear();
  }

  void end_picture(float* own_weight_gradient, float* own_bias_gradient) {
    for (int64_t o = 0; o < outputs; o++) {
      std::copy_n(weight_gradient.numbers(o), inputs, own_weight_gradient + o * inputs);
    }
    std::copy_n(bias_gradient.numbers(), outputs, own_bias_gradient);
  }

  void activate(int64_t points, float slope, Lanes* output) {
    const int64_t n = bias.vectors;
    const Lanes* start = bias.row(0);
    const float* rows = input.along_columns(points).numbers();
    multiply(
        Product<bf16>{points, steps(inputs), n, rows, input.vectors * LANES, 1, to_outputs},
        [=](int64_t, int64_t v) { return start[v]; },
        [=](int64_t r, int64_t v, Lanes x) { output[r * n + v] = leak(x, x, slope); });
  }

  void add_gradients(int64_t points) {
    const float one = 1;
    add_product(Product<>{1, points, pull.vectors, &one, 0, 0, pull.row(0)}, bias_gradient.row(0));
    add_product(
        Product<bf16>{outputs, steps(points), input.vectors, pull.along_rows(points).numbers(), 1,
                      pull.vectors * LANES, input.along_rows(points).row(0)},
        weight_gradient.row(0));
  }

  Product<bf16> input_gradient(int64_t points) {
    const float* rows = pull.along_columns(points).numbers();
    return {points, steps(outputs), input.vectors, rows, pull.vectors * LANES, 1, to_inputs};
  }

  void pull_back(int64_t points, float slope, Lanes* earlier_pull) {
    const int64_t n = input.vectors;
    const Lanes* gates = input.row(0);
    multiply(
        input_gradient(points), [](int64_t, int64_t) { return Lanes{}; },
        [=](int64_t r, int64_t v, Lanes x) {
          earlier_pull[r * n + v] = leak(gates[r * n + v], x, slope);
        });
  }

  const int64_t inputs, outputs;
  Matrix bias, weight_gradient, bias_gradient;
  Factor<bf16> weight, transposed;
  Factor<bf16> input, pull;  // Of a tile. `pull` is the output's gradient before its activation.
  const Lanes *to_inputs = nullptr, *to_outputs = nullptr;  // The weights, as products read them.
};

template <bool bf16>
void backward_tile(const Job& job, std::vector<Layer<bf16>>& layers, int64_t task,
                   int64_t picture, int64_t point) {
  const int64_t count = std::min(BACKWARD_TILE, job.points - point), last = job.layers - 1;
  const int64_t width = layers[0].input.vectors * LANES, channels = layers[last].outputs;
  std::copy_n(job.features + point * width, count * width, layers[0].input.numbers());
  for (int64_t i = 0; i < last; i++) {
    layers[i].activate(count, job.slope, layers[i + 1].input.row(0));
  }
  for (int64_t channel = 0; channel < channels; channel++) {
    const float* pull = job.colours + (picture * channels + channel) * job.points + point;
    for (int64_t p = 0; p < count; p++) layers[last].pull.numbers(p)[channel] = pull[p];
  }
  for (int64_t i = last; i >= 0; i--) {
    layers[i].add_gradients(count);
    if (i > 0) layers[i].pull_back(count, job.slope, layers[i - 1].pull.row(0));
  }
  if (job.feature_gradients) {
    float* sums = job.feature_gradients + (task * job.points + point) * width;
    add_product(layers[0].input_gradient(count), reinterpret_cast<Lanes*>(sums));
  }
}

template <bool bf16>
void backward_task(const Job& job, int64_t task) {
  std::vector<Layer<bf16>> layers;
  for (int64_t i = 0; i < job.layers; i++) layers.emplace_back(job.widths[i], job.widths[i + 1]);
  const int64_t end = job.pictures * (task + 1) / job.tasks;
  for (int64_t picture = job.pictures * task / job.tasks; picture < end; picture++) {
    for (int64_t i = 0; i < job.layers; i++) {
      layers[i].begin_picture(weight_of(job, i, picture), job.biases[i]);
    }
    for (int64_t point = 0; point < job.points; point += BACKWARD_TILE) {
      backward_tile(job, layers, task, picture, point);
    }
    for (int64_t i = 0; i < job.layers; i++) {
      const int64_t row = picture * layers[i].outputs;
      layers[i].end_picture(job.weight_gradients[i] + row * layers[i].inputs,
                            job.bias_gradients[i] + row);
    }
  }
}

// Each task has a fixed share, so results do not depend on which thread takes it.
bool run(const Job& job, void (*work)(const Job&, int64_t)) {
  bool enough_memory = true;
#pragma omp parallel for num_threads(job.threads) reduction(&& : enough_memory)
  for (int64_t task = 0; task < job.tasks; task++) {
    try {
      work(job, task);
    } catch (const std::bad_alloc&) {
      enough_memory = false;
    }
  }
  return enough_memory;
}

}  // namespace

extern "C" int lanes() { return LANES; }
extern "C" int forward(const Job* job) { return run(*job, forward_task); }
extern "C" int backward(const Job* job) {
  return run(*job, job->bf16 ? backward_task<HAS_BF16> : backward_task<false>);
}
