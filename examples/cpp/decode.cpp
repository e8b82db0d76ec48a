// Feeds a few sequences through a compressed cache, a token at a time, and compares each result
// with plain attention.
#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <numeric>
#include <random>
#include <vector>

#include "kernels/kernels.h"

namespace {

const kerf_attention shape = kerf_d128_int8_vq4_p16_g4_a32();
const kerf_append_kernel append = kerf_d128_int8_vq4_p16_g4_a32_append();
const kerf_encode_kernel encode = kerf_d128_int8_vq4_p16_g4_a32_encode();
const kerf_decode_kernel decode = kerf_d128_int8_vq4_p16_g4_a32_decode();

const int sequences = 3, max_tokens = 320, kv_heads = 2;
const int heads = kv_heads * shape.group, dim = shape.head_dim;
// A row has a token's queries, then its keys, then its values.
const int row_numbers = (heads + 2 * kv_heads) * dim;
// A sequence reads its first page, its last, and the two before that from a ring of exact pages.
const int sink_pages = 1, recent_pages = 2, ring_pages = sink_pages + recent_pages + 1;
const int width = max_tokens / shape.page_tokens, blocks = sequences * width;
// The first allows for bfloat16 results, and the second for vq4, whose own error is about 9%.
const double exact_tolerance = 0.005, cold_tolerance = 0.12;

void check(cudaError_t error) {
  if (error == cudaSuccess) return;
  std::fprintf(stderr, "CUDA: %s\n", cudaGetErrorString(error));
  std::exit(1);
}

int ceil_div(int x, int y) { return (x + y - 1) / y; }

// cudaMalloc aligns to 256 bytes, which is more than shape.align.
template <typename T>
T* zeros(size_t count) {
  void* memory;
  check(cudaMalloc(&memory, count * sizeof(T)));
  check(cudaMemset(memory, 0, count * sizeof(T)));
  return static_cast<T*>(memory);
}

template <typename T>
void upload(void* to, const std::vector<T>& from) {
  check(cudaMemcpy(to, from.data(), from.size() * sizeof(T), cudaMemcpyHostToDevice));
}

// One layer's cache, and the arguments of a step. kernels.h describes each.
struct Layer {
  // A worker is the warps that read one stretch of a sequence, for all heads.
  const int worker_warps = kv_heads * ceil_div(shape.group, decode.warp_heads);
  const int block_warps = decode.kernel.threads / 32;
  const int workers, slots = sequences + workers;

  char* const exact = zeros<char>(size_t(sequences) * ring_pages * kv_heads * shape.exact_page_bytes);
  char* const cold = zeros<char>(size_t(blocks) * kv_heads * shape.cold_page_bytes);
  float* const rows = zeros<float>(sequences * row_numbers);
  uint16_t* const out = zeros<uint16_t>(sequences * heads * dim);

  kerf_list_decode_args lists{};
  kerf_append_args appending{};
  kerf_encode_args encoding{};
  kerf_decode_args decoding{};

  explicit Layer(int multiprocessors) : workers(std::max(1, multiprocessors * decode.resident_blocks * block_warps / worker_warps)) {
    describe_lists();
    describe_append();
    describe_encode();
    describe_decode();
  }

  void describe_lists() {
    auto& a = lists;
    a.block_tables = zeros<int>(sequences * width), a.table_stride = a.width = width, a.blocks = blocks;
    a.lengths = zeros<int>(sequences), a.rings = zeros<int>(sequences), a.sequences = a.ring_count = sequences;
    a.page_tokens = shape.page_tokens, a.sink_pages = sink_pages, a.recent_pages = recent_pages;
    a.places = zeros<int>(2 * sequences), a.rope_places = zeros<int>(4 * sequences);
    a.tables = zeros<int>(2 * sequences * width), a.jobs = zeros<int>(2 * sequences), a.slots = zeros<int>(2 * sequences);
    a.segments = zeros<int>(8 * slots), a.shares = zeros<int>(2 * workers), a.workers = workers;
  }

  void describe_append() {
    auto& a = appending;
    a.source_queries = rows, a.source_keys = rows + heads * dim, a.source_values = rows + (heads + kv_heads) * dim;
    a.source_row_bytes = 4 * row_numbers, a.rows = sequences, a.kv_heads = kv_heads, a.group = shape.group;
    // With a rope_span of zero, nothing turns.
    a.places = lists.places, a.rope_places = lists.rope_places, a.frequencies = zeros<float>(4), a.axes = zeros<char>(4);
    a.queries = zeros<uint16_t>(sequences * heads * dim), a.scale = 1 / (std::sqrt(dim) * std::log(2));
    a.exact = exact, a.exact_page_bytes = shape.exact_page_bytes;
    a.out = out, a.out_row_bytes = 2 * heads * dim;
  }

  void describe_encode() {
    auto& a = encoding;
    a.exact = exact, a.exact_page_bytes = shape.exact_page_bytes, a.cold = cold, a.cold_page_bytes = shape.cold_page_bytes;
    a.jobs = lists.jobs, a.job_count = sequences, a.kv_heads = kv_heads;
  }

  void describe_decode() {
    auto& a = decoding;
    a.queries = appending.queries, a.kv_heads = kv_heads, a.group = shape.group;
    a.exact = exact, a.exact_page_bytes = shape.exact_page_bytes, a.cold = cold, a.cold_page_bytes = shape.cold_page_bytes;
    a.tables = lists.tables, a.segments = lists.segments, a.shares = lists.shares, a.workers = workers;
    a.partials = zeros<float>(slots * heads * dim), a.stats = zeros<float>(2 * slots * heads), a.arrivals = zeros<int>(slots * heads);
    // With enough levels, decode joins a row's partial results itself, and no merge follows.
    for (a.join_levels = 1; workers >> (decode.join_shift * a.join_levels);) a.join_levels++;
    a.out = out, a.out_row_bytes = appending.out_row_bytes;
  }

  // With more layers, list_decode would run once for them all.
  void step(cudaStream_t stream) const {
    const int append_blocks = ceil_div(sequences * heads, append.block_vectors) + 2 * ceil_div(sequences * kv_heads, append.block_vectors);
    check(kerf_launch_list_decode(kerf_list_decode(), sequences, lists, stream));
    check(kerf_launch_append(append, append_blocks, appending, stream));
    check(kerf_launch_encode(encode, dim3(ceil_div(sequences * kv_heads * encode.page_warps, encode.block_warps), 2), encoding, stream));
    check(kerf_launch_decode(decode, ceil_div(workers * worker_warps, block_warps), decoding, stream));
  }
};

// Returns every head's result for the last of a sequence's rows.
std::vector<double> attend(const std::vector<float>& rows) {
  std::vector<double> out(heads * dim);
  for (int head = 0; head < heads; head++) {
    const float* query = &rows[rows.size() - row_numbers + head * dim];
    double total = 0;
    for (size_t row = 0; row < rows.size(); row += row_numbers) {
      const float *key = &rows[row + (heads + head / shape.group) * dim], *value = key + kv_heads * dim;
      const double weight = std::exp(std::inner_product(query, query + dim, key, 0.0) / std::sqrt(dim));
      for (int i = 0; i < dim; i++) out[head * dim + i] += weight * value[i];
      total += weight;
    }
    for (int i = 0; i < dim; i++) out[head * dim + i] /= total;
  }
  return out;
}

double relative_error(const uint16_t* bfloats, const std::vector<double>& want) {
  double miss = 0, size = 0;
  for (size_t i = 0; i < want.size(); i++) {
    const uint32_t bits = uint32_t(bfloats[i]) << 16;
    float got;
    std::memcpy(&got, &bits, sizeof got);
    miss = std::hypot(miss, got - want[i]), size = std::hypot(size, want[i]);
  }
  return std::isnan(miss) ? INFINITY : miss / size;
}

}  // namespace

int main() {
  int multiprocessors;
  check(cudaDeviceGetAttribute(&multiprocessors, cudaDevAttrMultiProcessorCount, 0));
  const Layer layer(multiprocessors);

  std::mt19937 random(1);
  std::vector<int> block_tables(blocks), lengths(sequences);
  std::iota(block_tables.begin(), block_tables.end(), 0);
  std::shuffle(block_tables.begin(), block_tables.end(), random);
  upload(layer.lists.block_tables, block_tables);
  upload(layer.lists.rings, std::vector<int>{2, 0, 1});

  std::normal_distribution<float> gaussian;
  std::vector<float> rows(sequences * row_numbers), history[sequences];
  std::vector<uint16_t> out(sequences * heads * dim);
  double worst_exact = 0, worst_cold = 0;
  for (int step = 0; step < max_tokens; step++) {
    // Later sequences join later. Until then their length is zero, which makes them padding.
    for (int s = 0; s < sequences; s++) lengths[s] = std::max(0, step + 1 - 37 * s);
    for (float& x : rows) x = gaussian(random);
    upload(layer.lists.lengths, lengths);
    upload(layer.rows, rows);
    layer.step(nullptr);
    check(cudaMemcpy(out.data(), layer.out, 2 * out.size(), cudaMemcpyDeviceToHost));
    for (int s = 0; s < sequences && lengths[s] > 0; s++) {
      history[s].insert(history[s].end(), rows.begin() + s * row_numbers, rows.begin() + (s + 1) * row_numbers);
      double& worst = lengths[s] <= ring_pages * shape.page_tokens ? worst_exact : worst_cold;
      worst = std::max(worst, relative_error(&out[s * heads * dim], attend(history[s])));
    }
  }
  std::printf("the worst error is %.2f%% with exact pages alone, and %.2f%% with compressed ones\n", 100 * worst_exact, 100 * worst_cold);
  return worst_exact < exact_tolerance && worst_cold < cold_tolerance ? 0 : 1;
}
