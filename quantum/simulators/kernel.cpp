// State-vector simulation of re-uploading circuits, with one point in each SIMD lane.
// Built once for each size and precision: -DQUBITS=8 -DREAL=float. native.py calls it.
//
// Each block becomes one stage: a diagonal, then a real RY on every qubit.
// - The RZ gates on both sides of an entangler, its CZ signs and the upload are that diagonal.
// - CNOTs move no data. They change which slot holds which amplitude.
// - RY is cos * [[1, -tan], [tan, 1]], one multiply-add a number, and the cosines join the
//   diagonal. Where |tan| > 1 a half turn is split off, which only renames slots and flips signs.
// - Gradients come from running the stages backwards (Jones and Gacon 2020), so no state is kept
//   but the last. The first parameter layer is the same at all points, and runs once a task.

#include <math.h>
#include <stdint.h>
#include <string.h>

#include <vector>

#define INLINE inline __attribute__((always_inline))
#define UNROLL _Pragma("GCC unroll 16")

using Real = REAL;

// Mirrored by _Job in native.py. Arrays of (circuits, qubits, points) share the given strides
// within a circuit; the others are contiguous.
struct Job {
  int64_t circuits, points, stages, blocks, layers, tasks_per_circuit, threads;
  int64_t qubit_stride, point_stride;
  const int32_t* sources;  // (blocks, states): where entanglers take each amplitude from; or null.
  const int32_t* signs;    // (blocks, states): what they multiply it by.
  const Real* rotations;   // (circuits, stages, qubits, 3). A stage past the layers is bare.
  const Real* cosines;     // (circuits, qubits, points), of the uploaded angles.
  const Real* sines;
  Real* last_states;       // (circuits, tiles, 2, states, lanes); or null, to compute them again.
  Real* values;            // (circuits, qubits, points): <Z>, or in `backward` its gradient.
  Real* angle_gradients;   // (circuits, qubits, points)
  Real* rotation_gradients;  // (circuits, tasks_per_circuit, stages, qubits, 3)
  // With these, and only in float, an angle is a x + b y + c and `values` has qubit 0 alone.
  // Cosines, sines and the angles' gradients then never reach memory.
  const Real* coordinates;  // (2, points): x and y; or null.
  const Real* affine;       // (circuits, qubits, 3): a, b and c.
  Real* affine_gradients;   // (circuits, tasks_per_circuit, qubits, 3)
};

namespace {

#if defined(__AVX512F__)
constexpr int VECTOR_BYTES = 64;
#elif defined(__AVX__)
constexpr int VECTOR_BYTES = 32;
#else
constexpr int VECTOR_BYTES = 16;
#endif
typedef Real Lanes __attribute__((vector_size(VECTOR_BYTES)));
constexpr int LANES = VECTOR_BYTES / sizeof(Real);
constexpr int STATES = 1 << QUBITS;
constexpr int FUSED_BITS = QUBITS < 2 ? QUBITS : 2;  // Turned in the same pass as the diagonal.

constexpr int qubit_of(int bit) { return QUBITS - 1 - bit; }

template <typename T>
struct Complex {
  T re, im;
};

template <typename T, typename U>
INLINE Complex<T> operator*(Complex<T> a, Complex<U> b) {
  return {a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re};
}

template <typename T, typename U>
INLINE Complex<T> times_conjugate(Complex<T> a, Complex<U> b) {
  return {a.re * b.re + a.im * b.im, a.im * b.re - a.re * b.im};
}

// exp(i angle) to float's precision: Taylor series, after taking off the nearest multiple of pi.
INLINE Complex<Lanes> phase_of(Lanes angle) {
  constexpr Real ROUNDER = 3 << 22;  // Adding it leaves a float no bits for a fraction.
  constexpr Real SHORT_PI = 201.0 / 64;  // So short that its multiples are exact.
  const Lanes turns = (angle * Real(1 / M_PI) + ROUNDER) - ROUNDER;
  const Lanes odd = turns - 2 * ((turns / 2 + ROUNDER) - ROUNDER), sign = 1 - 2 * odd * odd;
  const Lanes rest = (angle - turns * SHORT_PI) - turns * Real(M_PI - SHORT_PI);
  const Lanes square = rest * rest;
  Lanes cosine = {}, sine = {};
  double factorial = 6227020800;  // 13!
  UNROLL for (int power = 13; power > 0; power -= 2) {
    sine = Real(1 / factorial) - square * sine;
    cosine = Real(power / factorial) - square * cosine;
    if (power > 1) factorial /= power * (power - 1);
  }
  return {sign * cosine, sign * rest * sine};
}

// table[i] is the product of the factors of the bits set in i: a layer of RZ, up to a phase.
template <typename T>
INLINE void tabulate(const Complex<T>* factors, Complex<T>* table) {
  table[0] = {T{} + 1, T{}};
  UNROLL for (int bit = 0; bit < QUBITS; bit++) {
    const Complex<T> factor = table[1 << bit] = factors[bit];
    for (int i = 1; i < 1 << bit; i++) table[(1 << bit) + i] = table[i] * factor;
  }
}

// sums[bit] adds the terms whose index has that bit set. Leaves the total in terms[0].
template <int BIT = QUBITS - 1>
INLINE void sum_by_bit(Lanes* terms, Lanes* sums) {
  constexpr int HALF = 1 << BIT, CHAINS = HALF < 4 ? 1 : 4;
  Lanes partial[CHAINS] = {};
  for (int i = 0; i < HALF; i += CHAINS) {
    UNROLL for (int j = 0; j < CHAINS; j++) {
      partial[j] += terms[HALF + i + j];
      terms[i + j] += terms[HALF + i + j];
    }
  }
  UNROLL for (int j = 1; j < CHAINS; j++) partial[0] += partial[j];
  sums[BIT] = partial[0];
  if constexpr (BIT > 0) sum_by_bit<BIT - 1>(terms, sums);
}

struct State {
  Lanes re[STATES], im[STATES];
};

INLINE Lanes& at(Lanes* plane, uint32_t slot) {
  return *reinterpret_cast<Lanes*>(reinterpret_cast<char*>(plane) + slot);
}

INLINE Lanes load(Lanes* plane, uint32_t slot) {
  Lanes held = at(plane, slot);
#if defined(__AVX__)
  asm("" : "+v"(held));  // Or GCC loads it again at every use, and the loads set the pace.
#endif
  return held;
}

struct Stage {
  uint32_t slots[STATES];  // Each amplitude's place in a plane, in bytes.
  Complex<Real> diagonal[STATES];
  Real tangents[QUBITS];
  double squared_cosines[QUBITS];
  const int32_t* sources;  // Of the entanglers before it, if they move amplitudes.
  bool uploads;
};

// Summed over a task's tiles, and indexed by bit.
struct StageGradients {
  Lanes phi[QUBITS], theta[QUBITS], previous_omega[QUBITS];
};

// One circuit's stages, and one more that holds only the slots for measuring.
std::vector<Stage> plan(const Job& job, const Real* rotations) {
  std::vector<Stage> stages(job.stages + 1);
  std::vector<Complex<double>> phis(STATES), omegas(STATES, {1, 0});
  const int64_t entangled = job.layers * job.blocks;
  int half_turns = 0;
  for (int s = 0; s <= job.stages; s++, rotations += 3 * QUBITS) {
    Stage& stage = stages[s];
    const bool follows_entanglers = 0 < s && s <= entangled;
    const int64_t row = follows_entanglers ? (s - 1) % job.blocks * STATES : 0;
    stage.sources = follows_entanglers && job.sources ? job.sources + row : nullptr;
    stage.uploads = 0 < s && s < entangled && s % job.blocks == 0;
    auto source = [&](int i) { return stage.sources ? stage.sources[i] : i; };
    for (int i = 0; i < STATES; i++) {
      stage.slots[i] = s ? stages[s - 1].slots[source(i) ^ half_turns] : i * sizeof(Lanes);
    }
    if (s == job.stages) break;

    Complex<double> phi[QUBITS], omega[QUBITS];
    double scale = 1;
    half_turns = 0;
    for (int bit = 0; bit < QUBITS; bit++) {
      const Real* angles = rotations + 3 * qubit_of(bit);
      const double before = angles[0], half = angles[1] / 2.0, after = angles[2];
      const bool steep = fabs(sin(half)) > fabs(cos(half));
      const double cosine = steep ? sin(half) : cos(half), sign = steep ? -1 : 1;
      stage.tangents[bit] = (steep ? -cos(half) : sin(half)) / cosine;
      stage.squared_cosines[bit] = cosine * cosine;
      scale *= cosine;
      half_turns |= steep << bit;
      phi[bit] = {cos(before), sin(before)};
      omega[bit] = {sign * cos(after), sign * sin(after)};
    }
    tabulate(phi, phis.data());
    for (int i = 0; i < STATES; i++) {
      const Complex<double> phase = phis[i] * omegas[source(i)];
      const double size = follows_entanglers ? scale * job.signs[row + i] : scale;
      stage.diagonal[i] = {Real(size * phase.re), Real(size * phase.im)};
    }
    tabulate(omega, omegas.data());
  }
  return stages;
}

// RY, without its cosine, on each of BITS bits of 2^BITS numbers held in registers.
template <int BITS, bool UNDO>
INLINE void turn(Lanes* group, const Real* tangents) {
  UNROLL for (int bit = 0; bit < BITS; bit++) {
    UNROLL for (int i = 0; i < 1 << BITS; i++) {
      if (i >> bit & 1) continue;
      const Lanes zero = group[i], one = group[i | 1 << bit];
      group[i] = UNDO ? zero + tangents[bit] * one : zero - tangents[bit] * one;
      group[i | 1 << bit] = UNDO ? one - tangents[bit] * zero : one + tangents[bit] * zero;
    }
  }
}

// Adds this group's share of the gradients of its RY angles, in two chains each, and undoes them.
template <int BITS>
INLINE void turn_back(Lanes* state, Lanes* adjoint, const Real* tangents, Lanes (*sums)[2]) {
  UNROLL for (int bit = 0; bit < BITS; bit++) {
    UNROLL for (int i = 0; i < 1 << BITS; i++) {
      if (i >> bit & 1) continue;
      sums[bit][0] += adjoint[i | 1 << bit] * state[i];
      sums[bit][1] += adjoint[i] * state[i | 1 << bit];
    }
  }
  turn<BITS, true>(state, tangents);
  turn<BITS, true>(adjoint, tangents);
}

// The index at which the given group starts, among those that span BITS bits from LOW.
template <int LOW, int BITS>
INLINE int group_start(int group) {
  return (group >> LOW << (LOW + BITS)) | (group & ((1 << LOW) - 1));
}

// The RY gates from bit LOW up, three to a pass: that many fit in sixteen registers.
template <int LOW>
INLINE void turn_plane(const Stage& stage, Lanes* __restrict plane) {
  if constexpr (LOW < QUBITS) {
    constexpr int LEFT = QUBITS - LOW, BITS = LEFT == 4 ? 2 : LEFT < 3 ? LEFT : 3;
    for (int group = 0; group < STATES >> BITS; group++) {
      const uint32_t* slots = stage.slots + group_start<LOW, BITS>(group);
      Lanes held[1 << BITS];
      UNROLL for (int i = 0; i < 1 << BITS; i++) held[i] = load(plane, slots[i << LOW]);
      turn<BITS, false>(held, stage.tangents + LOW);
      UNROLL for (int i = 0; i < 1 << BITS; i++) at(plane, slots[i << LOW]) = held[i];
    }
    turn_plane<LOW + BITS>(stage, plane);
  }
}

// Undoes them from the top bit down to LOW, two to a pass, as there are two vectors to hold.
template <int LOW>
INLINE void turn_plane_back(const Stage& stage, Lanes* __restrict plane,
                            Lanes* __restrict adjoint_plane, Lanes* __restrict theta) {
  if constexpr (LOW < QUBITS) {
    constexpr int BITS = QUBITS - LOW < 2 ? 1 : 2;
    turn_plane_back<LOW + BITS>(stage, plane, adjoint_plane, theta);
    Lanes sums[BITS][2] = {};
    for (int group = 0; group < STATES >> BITS; group++) {
      const uint32_t* slots = stage.slots + group_start<LOW, BITS>(group);
      Lanes held[1 << BITS], adjoint[1 << BITS];
      UNROLL for (int i = 0; i < 1 << BITS; i++) {
        held[i] = load(plane, slots[i << LOW]);
        adjoint[i] = load(adjoint_plane, slots[i << LOW]);
      }
      turn_back<BITS>(held, adjoint, stage.tangents + LOW, sums);
      UNROLL for (int i = 0; i < 1 << BITS; i++) {
        at(plane, slots[i << LOW]) = held[i];
        at(adjoint_plane, slots[i << LOW]) = adjoint[i];
      }
    }
    UNROLL for (int bit = 0; bit < BITS; bit++) theta[LOW + bit] += sums[bit][0] - sums[bit][1];
  }
}

// All that a task writes to while it runs one tile of LANES points.
struct Workspace {
  State state, adjoint, after_first_layer, summed_adjoint;
  Complex<Lanes> upload[STATES];
  Lanes terms[STATES], moved_terms[STATES];
};

// `from` is the state itself, or the one to start from.
template <bool UPLOADS>
INLINE void apply(const Stage& __restrict stage, State& from, Workspace& work) {
  constexpr int SIZE = 1 << FUSED_BITS;
  for (int start = 0; start < STATES; start += SIZE) {
    Lanes re[SIZE], im[SIZE];
    UNROLL for (int i = 0; i < SIZE; i++) {
      const uint32_t slot = stage.slots[start + i];
      Complex<Lanes> amplitude = {load(from.re, slot), load(from.im, slot)};
      amplitude = amplitude * stage.diagonal[start + i];
      if (UPLOADS) amplitude = amplitude * work.upload[start + i];
      re[i] = amplitude.re, im[i] = amplitude.im;
    }
    turn<FUSED_BITS, false>(re, stage.tangents);
    turn<FUSED_BITS, false>(im, stage.tangents);
    UNROLL for (int i = 0; i < SIZE; i++) {
      const uint32_t slot = stage.slots[start + i];
      at(work.state.re, slot) = re[i], at(work.state.im, slot) = im[i];
    }
  }
  turn_plane<FUSED_BITS>(stage, work.state.re);
  turn_plane<FUSED_BITS>(stage, work.state.im);
}

// Takes the state and its adjoint back through a stage. `angles` gathers the upload's gradients.
template <bool UPLOADS>
INLINE void undo(const Stage& __restrict stage, Workspace& __restrict work,
                 StageGradients& __restrict gradients, Lanes* __restrict angles) {
  State &state = work.state, &adjoint = work.adjoint;
  turn_plane_back<FUSED_BITS>(stage, state.re, adjoint.re, gradients.theta);
  turn_plane_back<FUSED_BITS>(stage, state.im, adjoint.im, gradients.theta);

  constexpr int SIZE = 1 << FUSED_BITS;
  Lanes sums[FUSED_BITS][2] = {};
  for (int start = 0; start < STATES; start += SIZE) {
    const uint32_t* slots = stage.slots + start;
    Lanes re[SIZE], im[SIZE], adjoint_re[SIZE], adjoint_im[SIZE];
    UNROLL for (int i = 0; i < SIZE; i++) {
      re[i] = load(state.re, slots[i]), adjoint_re[i] = load(adjoint.re, slots[i]);
    }
    turn_back<FUSED_BITS>(re, adjoint_re, stage.tangents, sums);
    UNROLL for (int i = 0; i < SIZE; i++) {
      im[i] = load(state.im, slots[i]), adjoint_im[i] = load(adjoint.im, slots[i]);
    }
    turn_back<FUSED_BITS>(im, adjoint_im, stage.tangents, sums);
    UNROLL for (int i = 0; i < SIZE; i++) {
      const Complex<Real> fixed = stage.diagonal[start + i];
      Complex<Lanes> factor = {fixed.re - Lanes{}, fixed.im - Lanes{}};
      if (UPLOADS) factor = factor * work.upload[start + i];
      const auto amplitude = times_conjugate(Complex<Lanes>{re[i], im[i]}, factor);
      const auto pull = times_conjugate(Complex<Lanes>{adjoint_re[i], adjoint_im[i]}, factor);
      at(state.re, slots[i]) = amplitude.re, at(state.im, slots[i]) = amplitude.im;
      at(adjoint.re, slots[i]) = pull.re, at(adjoint.im, slots[i]) = pull.im;
      work.terms[start + i] = times_conjugate(pull, amplitude).im;  // The gradient of its phase.
    }
  }
  UNROLL for (int bit = 0; bit < FUSED_BITS; bit++) {
    gradients.theta[bit] += sums[bit][0] - sums[bit][1];
  }

  Lanes by_bit[QUBITS];
  if (stage.sources) {
    for (int i = 0; i < STATES; i++) work.moved_terms[stage.sources[i]] = work.terms[i];
    sum_by_bit(work.moved_terms, by_bit);
    UNROLL for (int bit = 0; bit < QUBITS; bit++) gradients.previous_omega[bit] += by_bit[bit];
  }
  sum_by_bit(work.terms, by_bit);
  UNROLL for (int bit = 0; bit < QUBITS; bit++) {
    gradients.phi[bit] += by_bit[bit];
    if (UPLOADS) angles[bit] += by_bit[bit];
  }
}

double total(Lanes lanes) {
  double sum = 0;
  for (int lane = 0; lane < LANES; lane++) sum += lanes[lane];
  return sum;
}

// One circuit at a run of tiles.
class Task {
 public:
  Task(const Job& job, int64_t index, Workspace& work)
      : job(job),
        index(index),
        circuit(index / job.tasks_per_circuit),
        tiles((job.points + LANES - 1) / LANES),
        first_tile(tiles * (index % job.tasks_per_circuit) / job.tasks_per_circuit),
        end_tile(tiles * (index % job.tasks_per_circuit + 1) / job.tasks_per_circuit),
        stages(plan(job, job.rotations + circuit * job.stages * QUBITS * 3)),
        work(work) {
    memset(&work.state, 0, sizeof(State));
    work.state.re[0] += 1;
    run(0, job.blocks, work.state);
    work.after_first_layer = work.state;
  }

  void forward() {
    for (int64_t tile = first_tile; tile < end_tile; tile++) {
      prepare_upload(tile);
      run(job.blocks, job.stages, work.after_first_layer);
      if (job.last_states) memcpy(last_state(tile), &work.state, sizeof(State));
      measure(tile);
    }
  }

  void backward() {
    std::vector<StageGradients> gradients(job.stages);
    memset(&work.summed_adjoint, 0, sizeof(State));
    Lanes angles[QUBITS], affine[QUBITS][3] = {};
    for (int64_t tile = first_tile; tile < end_tile; tile++) {
      prepare_upload(tile);
      if (job.last_states) memcpy(&work.state, last_state(tile), sizeof(State));
      else run(job.blocks, job.stages, work.after_first_layer);
      start_adjoint(tile);
      UNROLL for (int bit = 0; bit < QUBITS; bit++) angles[bit] = Lanes{};
      run_back(job.blocks, job.stages, gradients.data(), angles);
      for (int bit = 0; bit < QUBITS; bit++) {
        if (job.coordinates) {
          for (int axis : {0, 1}) affine[bit][axis] += angles[bit] * coordinate(axis, tile);
          affine[bit][2] += angles[bit];
        } else {
          write(job.angle_gradients + row_of(bit), tile, angles[bit]);
        }
      }
      for (int i = 0; i < STATES; i++) {
        work.summed_adjoint.re[i] += work.adjoint.re[i];
        work.summed_adjoint.im[i] += work.adjoint.im[i];
      }
    }
    work.state = work.after_first_layer;
    work.adjoint = work.summed_adjoint;
    run_back(0, job.blocks, gradients.data(), angles);
    report(gradients);
    for (int bit = 0; bit < QUBITS && job.coordinates; bit++) {
      Real* out = job.affine_gradients + 3 * (index * QUBITS + qubit_of(bit));
      for (int term = 0; term < 3; term++) out[term] = total(affine[bit][term]);
    }
  }

 private:
  const Job& job;
  const int64_t index, circuit, tiles, first_tile, end_tile;
  const std::vector<Stage> stages;
  Workspace& work;

  int64_t row_of(int bit) const {
    return circuit * QUBITS * job.points + qubit_of(bit) * job.qubit_stride;
  }

  // Where a qubit's values are; null if it is not measured.
  Real* values_of(int bit) const {
    if (!job.coordinates) return job.values + row_of(bit);
    return qubit_of(bit) == 0 ? job.values + circuit * job.points : nullptr;
  }

  // Lanes past the last point read as zero, so they add nothing to any gradient.
  INLINE Lanes read(const Real* row, int64_t tile) const {
    const Real* from = row + tile * LANES * job.point_stride;
    const int64_t left = job.points - tile * LANES;
    Lanes whole, part = {};
    if (left >= LANES && job.point_stride == 1) return memcpy(&whole, from, sizeof whole), whole;
    for (int lane = 0; lane < LANES && lane < left; lane++) {
      part[lane] = from[lane * job.point_stride];
    }
    return part;
  }

  INLINE void write(Real* row, int64_t tile, Lanes lanes) const {
    Real* to = row + tile * LANES * job.point_stride;
    const int64_t left = job.points - tile * LANES;
    if (left >= LANES && job.point_stride == 1) return (void)memcpy(to, &lanes, sizeof lanes);
    for (int lane = 0; lane < LANES && lane < left; lane++) {
      to[lane * job.point_stride] = lanes[lane];
    }
  }

  INLINE Lanes coordinate(int axis, int64_t tile) const {
    return read(job.coordinates + axis * job.points, tile);
  }

  Real* last_state(int64_t tile) const {
    return job.last_states + (circuit * tiles + tile) * 2 * STATES * LANES;
  }

  INLINE void prepare_upload(int64_t tile) {
    Complex<Lanes> factors[QUBITS];
    for (int bit = 0; bit < QUBITS; bit++) {
      if (job.coordinates) {
        const Real* map = job.affine + 3 * (circuit * QUBITS + qubit_of(bit));
        const Lanes x = coordinate(0, tile), y = coordinate(1, tile);
        factors[bit] = phase_of(map[0] * x + map[1] * y + map[2]);
      } else {
        factors[bit] = {read(job.cosines + row_of(bit), tile), read(job.sines + row_of(bit), tile)};
      }
    }
    tabulate(factors, work.upload);
  }

  void run(int begin, int end, State& from) {
    for (int s = begin; s < end; s++) {
      State& source = s == begin ? from : work.state;
      if (stages[s].uploads) apply<true>(stages[s], source, work);
      else apply<false>(stages[s], source, work);
    }
  }

  void run_back(int begin, int end, StageGradients* gradients, Lanes* angles) {
    for (int s = end - 1; s >= begin; s--) {
      if (stages[s].uploads) undo<true>(stages[s], work, gradients[s], angles);
      else undo<false>(stages[s], work, gradients[s], angles);
    }
  }

  INLINE void measure(int64_t tile) {
    const uint32_t* slots = stages.back().slots;
    for (int i = 0; i < STATES; i++) {
      const Lanes re = load(work.state.re, slots[i]), im = load(work.state.im, slots[i]);
      work.terms[i] = re * re + im * im;
    }
    Lanes ones[QUBITS];
    sum_by_bit(work.terms, ones);
    for (int bit = 0; bit < QUBITS; bit++) {
      if (Real* row = values_of(bit)) write(row, tile, work.terms[0] - 2 * ones[bit]);
    }
  }

  // The loss is locally a diagonal observable, a weighted sum of the Zs.
  INLINE void start_adjoint(int64_t tile) {
    Lanes weights[QUBITS], all_zero = {};
    for (int bit = 0; bit < QUBITS; bit++) {
      all_zero += weights[bit] = values_of(bit) ? read(values_of(bit), tile) : Lanes{};
    }
    work.terms[0] = 2 * all_zero;
    UNROLL for (int bit = 0; bit < QUBITS; bit++) {
      for (int i = 0; i < 1 << bit; i++) {
        work.terms[(1 << bit) + i] = work.terms[i] - 4 * weights[bit];
      }
    }
    const uint32_t* slots = stages.back().slots;
    for (int i = 0; i < STATES; i++) {
      at(work.adjoint.re, slots[i]) = work.terms[i] * at(work.state.re, slots[i]);
      at(work.adjoint.im, slots[i]) = work.terms[i] * at(work.state.im, slots[i]);
    }
  }

  void report(const std::vector<StageGradients>& gradients) const {
    for (int s = 0; s < job.stages; s++) {
      for (int bit = 0; bit < QUBITS; bit++) {
        const int64_t rotation = (index * job.stages + s) * QUBITS + qubit_of(bit);
        Real* out = job.rotation_gradients + 3 * rotation;
        // Both vectors lacked the cosines of the pairs of bits that had been undone before.
        double scale = 0.5;
        for (int above = (bit | 1) + 1; above < QUBITS; above++) {
          scale *= stages[s].squared_cosines[above];
        }
        out[0] = total(gradients[s].phi[bit]);
        out[1] = total(gradients[s].theta[bit]) * scale;
        out[2] = 0;
        if (s + 1 == job.stages) continue;  // No measurement sees the last RZ.
        const StageGradients& next = gradients[s + 1];
        out[2] = total(stages[s + 1].sources ? next.previous_omega[bit] : next.phi[bit]);
      }
    }
  }
};

// False if memory ran out.
bool run_tasks(const Job& job, void (Task::*direction)()) {
  bool done = true;
#pragma omp parallel num_threads(job.threads) reduction(&& : done)
  {
    Workspace* work = nullptr;
    // Static, so that a thread finds its last states in its own cache in the backward pass.
#pragma omp for schedule(static)
    for (int64_t index = 0; index < job.circuits * job.tasks_per_circuit; index++) {
      try {
        if (!work) work = new Workspace;
        (Task(job, index, *work).*direction)();
      } catch (const std::bad_alloc&) {
        done = false;
      }
    }
    delete work;
  }
  return done;
}

}  // namespace

extern "C" int lanes() { return LANES; }
extern "C" int forward(const Job* job) { return run_tasks(*job, &Task::forward); }
extern "C" int backward(const Job* job) { return run_tasks(*job, &Task::backward); }
