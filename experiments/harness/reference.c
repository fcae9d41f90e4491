#include "experiments/harness/reference.h"

#include <math.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "experiments/harness/reference_numbers.h"
#include "support/rng.h"

enum { MAX_PICKS = 64, CHANNELS_PER_WORD = 4, INPUT = -1, WEIGHTS = -2, SCALES = -3 };
enum { TILE_ROWS = 128 };

/* Word i of a stream is ub_scramble(stream + i). `what` is an expert, INPUT, WEIGHTS or SCALES. */
static uint64_t stream_of(const ub_reference *reference, int rank, int token, int what)
{
    uint64_t stream = ub_scramble(reference->seed + 1) ^ ((uint64_t)rank << 32 | (uint32_t)token);
    return ub_scramble(ub_scramble(stream) + (uint32_t)what) +
           (what == WEIGHTS ? 0 : reference->refill);
}

static size_t first_pick(const ub_reference *reference, int rank, int token)
{
    return ((size_t)rank * reference->max_tokens + token) * reference->topk;
}

int ub_reference_tokens(const ub_reference *reference, int rank)
{
    return reference->tokens ? reference->tokens[rank] : reference->max_tokens;
}

/* Four channels, each of either sign and a magnitude in [1, 2). */
static uint64_t normal_word(uint64_t stream, size_t index, bool fp16)
{
    uint64_t word = ub_scramble(stream + index);
    return fp16 ? (word & 0x83ff83ff83ff83ffu) | 0x3c003c003c003c00u
                : (word & 0x807f807f807f807fu) | 0x3f803f803f803f80u;
}

/* Where rows imitate flags, results have stretches of zeros, which are the sentinel. */
static inline uint64_t result_word(const ub_reference *reference, uint64_t stream, size_t index)
{
    uint64_t word = normal_word(stream + reference->variation, index, reference->fp16);
    if (reference->alphabet_size == 0)
        return word;
    return word & ((word & 1 ? UINT32_MAX : 0) | (word & 2 ? ~(uint64_t)UINT32_MAX : 0));
}

static inline uint64_t input_word(const ub_reference *reference, uint64_t stream, size_t index)
{
    if (reference->only_normal_numbers)
        return normal_word(stream, index, reference->fp16);
    uint64_t word = ub_scramble(stream + index), size = (uint64_t)reference->alphabet_size;
    if (reference->variation && ub_scramble(word + reference->variation) % 16 == 0)
        word = ub_scramble(word ^ reference->variation);
    if (size == 0)
        return word;
    return (uint64_t)reference->alphabet[(word >> 32) % size] << 32 |
           reference->alphabet[(uint32_t)word % size];
}

/* Drawn weights are within a factor of two of each other, so that no pick can hide in the rounding
 * of a sum. */
static float weight_of(const ub_reference *reference, int rank, int token, int k)
{
    if (reference->weights)
        return reference->weights[first_pick(reference, rank, token) + k];
    bool is_shared = reference->shared_expert && k == reference->topk - 1;
    uint64_t stream =
        stream_of(reference, rank, token, WEIGHTS) + (is_shared ? 0 : reference->reweighing);
    uint64_t bits = ub_scramble(stream + (uint64_t)k) >> 44;
    return (1 + (float)bits / (1 << 20)) / (float)(2 * reference->topk);
}

static void write_stream(const ub_reference *reference, uint64_t stream, char *out, size_t bytes)
{
    for (size_t i = 0; i < bytes / 8; i++)
        memcpy(out + 8 * i, &(uint64_t){input_word(reference, stream, i)}, 8);
    memcpy(out + bytes / 8 * 8, &(uint64_t){input_word(reference, stream, bytes / 8)}, bytes % 8);
}

static bool is_stream(const ub_reference *reference, uint64_t stream, const char *got, size_t bytes)
{
    uint64_t word, differences = 0;
    for (size_t i = 0; i < bytes / 8; i++) {
        memcpy(&word, got + 8 * i, 8);
        differences |= word ^ input_word(reference, stream, i);
    }
    word = input_word(reference, stream, bytes / 8);
    return differences == 0 &&
           (bytes % 8 == 0 || memcmp(got + bytes / 8 * 8, &word, bytes % 8) == 0);
}

static bool quantises(const ub_reference *reference)
{
    return reference->to_fp8 || reference->to_int8 || reference->to_nvfp4 || reference->to_mxfp8;
}

void ub_reference_inputs(const ub_reference *reference, int rank, ub_inputs in)
{
    size_t bytes =
        quantises(reference) ? 2 * (size_t)reference->token_hidden : reference->row_bytes;
    *in.global_scale = reference->global_scale;
    for (int token = 0; token < ub_reference_tokens(reference, rank); token++) {
        write_stream(reference, stream_of(reference, rank, token, INPUT), in.rows + token * bytes,
                     bytes);
        write_stream(reference, stream_of(reference, rank, token, SCALES),
                     in.scales + token * reference->scale_bytes, reference->scale_bytes);
        for (int k = 0; k < reference->topk - reference->shared_expert; k++) {
            *in.ids++ = reference->ids[first_pick(reference, rank, token) + k];
            *in.weights++ = weight_of(reference, rank, token, k);
        }
        in.shared_weights[token] = weight_of(reference, rank, token, reference->topk - 1);
    }
}

/* This and has_block_scales also write the codes that the row must have. */
static bool has_float_scales(const ub_reference *reference, const uint16_t *channels,
                             uint8_t *expected, const char *scales)
{
    int hidden = reference->token_hidden, group = reference->to_fp8 ? 128 : hidden;
    bool same = true;
    for (int first = 0; first < hidden; first += group, scales += sizeof(float)) {
        float got;
        memcpy(&got, scales, sizeof got);
        same &= got == ub_plain_quantise(channels + first,
                                         hidden - first < group ? hidden - first : group,
                                         reference->fp16, reference->to_fp8, expected + first);
    }
    return same;
}

/* The scales of a row in tiles, with those that fill its last tile. */
static size_t tiled_columns(const ub_reference *reference)
{
    return (reference->scale_bytes + 3) / 4 * 4;
}

static uint8_t byte_scale_of(const ub_reference *reference, const ub_received *received, size_t row,
                             size_t column)
{
    const uint8_t *scales = (const uint8_t *)received->scales;
    if (!reference->tiled_scales)
        return scales[row * reference->scale_bytes + column];
    const uint8_t(*tiles)[32][4][4] = (const uint8_t(*)[32][4][4])scales;
    return tiles[row / TILE_ROWS * (tiled_columns(reference) / 4) + column / 4][row % 32]
                [row % TILE_ROWS / 32][column % 4];
}

static bool has_block_scales(const ub_reference *reference, const uint16_t *channels,
                             uint8_t *expected, const ub_received *received, size_t row)
{
    int hidden = reference->token_hidden, block = reference->to_nvfp4 ? 16 : 32;
    float global_scale = reference->global_scale == 0 ? 1 : reference->global_scale;
    bool same = true;
    for (int first = 0; first < hidden; first += block) {
        int count = hidden - first < block ? hidden - first : block;
        uint8_t scale =
            reference->to_nvfp4
                ? ub_plain_nvfp4(channels + first, count, reference->fp16, global_scale,
                                 expected + first / 2)
                : ub_plain_mxfp8(channels + first, count, reference->fp16, expected + first);
        same &= scale == byte_scale_of(reference, received, row, (size_t)(first / block));
    }
    return same;
}

static bool is_quantised(const ub_reference *reference, uint64_t stream,
                         const ub_received *received, size_t row)
{
    int hidden = reference->token_hidden;
    uint16_t *channels = calloc(2 * (size_t)hidden, sizeof *channels);
    if (!channels)
        return false;
    uint8_t *expected = (uint8_t *)(channels + hidden);
    write_stream(reference, stream, (char *)channels, 2 * (size_t)hidden);
    bool same = reference->to_nvfp4 || reference->to_mxfp8
                    ? has_block_scales(reference, channels, expected, received, row)
                    : has_float_scales(reference, channels, expected,
                                       received->scales + row * reference->scale_bytes);
    same &=
        memcmp(received->rows + row * reference->row_bytes, expected, reference->row_bytes) == 0;
    free(channels);
    return same;
}

static bool is_input(const ub_reference *reference, int rank, int token,
                     const ub_received *received, size_t row)
{
    uint64_t stream = stream_of(reference, rank, token, INPUT);
    const char *values = received->rows + row * reference->row_bytes;
    const char *scales = received->scales + row * reference->scale_bytes;
    if (quantises(reference))
        return is_quantised(reference, stream, received, row);
    return is_stream(reference, stream, values, reference->row_bytes) &&
           is_stream(reference, stream_of(reference, rank, token, SCALES), scales,
                     reference->scale_bytes);
}

/* Where the next slot's rows start, if this one's start at `first`. */
static size_t after_slot(const ub_reference *reference, size_t first, size_t rows)
{
    size_t end = first + (reference->slot_capacity ? reference->slot_capacity : rows);
    while (reference->alignment && end % reference->alignment != 0)
        end++;
    return end;
}

/* The first k at which a token picks `expert`, or -1. */
static int pick_of(const ub_reference *reference, int rank, int token, int expert)
{
    const int32_t *ids = reference->ids + first_pick(reference, rank, token);
    for (int k = 0; k < reference->topk && expert >= 0; k++)
        if (ids[k] == expert)
            return k;
    return -1;
}

static double total_weight(const ub_reference *reference, int rank, int token, int expert)
{
    double weight = 0;
    for (int k = 0; k < reference->topk; k++)
        if (reference->ids[first_pick(reference, rank, token) + k] == expert)
            weight += weight_of(reference, rank, token, k);
    return weight;
}

/* ---- dispatch ---- */

typedef struct {
    const ub_reference *reference;
    const ub_received *received;
    int rank;
    uint32_t *slot_rows, *source_rows; /* as counted here */
    ub_error *error;
} inspection;

static int expert_in(const ub_reference *reference, int rank, int slot)
{
    return reference->slot_expert[(size_t)rank * reference->slots_per_rank + slot];
}

/* Records that a token reached a slot of this rank, as its pick `k` if that is not -1. */
static bool deliver(const inspection *look, int source, int token, int slot, int k)
{
    const ub_reference *reference = look->reference;
    int expert = slot < reference->slots_per_rank ? expert_in(reference, look->rank, slot) : -1;
    int pick = pick_of(reference, source, token, expert);
    if (pick < 0 || (k >= 0 && k != pick))
        return ub_failed(look->error, "misplaced: token %d of rank %d did not pick slot %d", token,
                         source, slot);
    _Atomic int32_t *picks = reference->deliveries + first_pick(reference, source, token);
    int first_slot = look->rank * reference->slots_per_rank;
    bool is_first_here = true;
    for (int other = 0; other < reference->topk && reference->dedup; other++)
        is_first_here &=
            picks[other] <= first_slot || picks[other] > first_slot + reference->slots_per_rank;
    if (atomic_exchange(picks + pick, 1 + first_slot + slot) != 0)
        return ub_failed(look->error, "doubled: token %d of rank %d reached expert %d twice", token,
                         source, expert);
    look->slot_rows[slot]++;
    look->source_rows[source] += is_first_here;
    return true;
}

static bool is_near(double weight, double expected)
{
    return fabs(weight - expected) <= 1e-5 * fabs(expected);
}

static bool deliver_listed(const inspection *look, size_t row, int source, int token)
{
    const ub_reference *reference = look->reference;
    int served = 0;
    for (int k = 0; k < reference->topk; k++) {
        int slot = look->received->slots[row * reference->topk + k];
        double weight = look->received->weights[row * reference->topk + k], expected = 0;
        if (slot >= 0) {
            if (!deliver(look, source, token, slot, k))
                return false;
            expected =
                total_weight(reference, source, token, expert_in(reference, look->rank, slot));
            served++;
        }
        if (!is_near(weight, expected))
            return ub_failed(look->error, "pick %d has weight %g, not %g", k, weight, expected);
    }
    return served > 0 || ub_failed(look->error, "misplaced: it serves no slot here");
}

/* `slot` is -1 in the layout by rank. */
static bool check_row(const inspection *look, size_t row, int slot, bool starts_group)
{
    const ub_reference *reference = look->reference;
    if (row >= look->received->capacity)
        return ub_failed(look->error, "it lies beyond the output");
    const int32_t *origin = look->received->origins + 2 * row;
    int source = origin[0], token = origin[1];
    if (source < 0 || source >= reference->ranks || token < 0 ||
        token >= ub_reference_tokens(reference, source))
        return ub_failed(look->error, "there is no token %d of rank %d", token, source);
    if (!(slot >= 0 ? deliver(look, source, token, slot, -1)
                    : deliver_listed(look, row, source, token)))
        return false;
    if (!starts_group && (origin[-2] > source || (origin[-2] == source && origin[-1] >= token)))
        return ub_failed(look->error, "misplaced: token %d of rank %d is out of order", token,
                         source);
    if (slot >= 0 && reference->row_weights &&
        !is_near(look->received->weights[row],
                 total_weight(reference, source, token, expert_in(reference, look->rank, slot))))
        return ub_failed(look->error, "its weight is not that of token %d of rank %d", token,
                         source);
    if (!is_input(reference, source, token, look->received, row))
        return ub_failed(look->error, "its bytes are not those of token %d of rank %d", token,
                         source);
    return true;
}

static size_t rows_by_rank(const ub_reference *reference, const ub_received *received)
{
    size_t rows = 0;
    for (int source = 0; source < reference->ranks; source++)
        rows += received->source_rows[source];
    return rows;
}

/* In the tiles of a slot that have any of its rows, all else is zero. */
static bool check_tile_padding(const inspection *look, size_t first, size_t rows)
{
    const ub_reference *reference = look->reference;
    for (size_t row = first; row < first + rows || row % TILE_ROWS != 0; row++)
        for (size_t column = row < first + rows ? reference->scale_bytes : 0;
             column < tiled_columns(reference); column++)
            if (byte_scale_of(reference, look->received, row, column) != 0)
                return ub_failed(look->error, "scale %zu of row %zu is padding, but not zero",
                                 column, row);
    return true;
}

static bool inspect(const inspection *look)
{
    const ub_reference *reference = look->reference;
    const ub_received *received = look->received;
    size_t first = 0;
    for (int group = 0; group < (reference->by_rank ? 1 : reference->slots_per_rank); group++) {
        size_t rows =
            reference->by_rank ? rows_by_rank(reference, received) : received->slot_rows[group];
        for (size_t row = first; row < first + rows; row++)
            if (!check_row(look, row, reference->by_rank ? -1 : group, row == first)) {
                ub_error_prefix(look->error, "row %zu", row);
                return false;
            }
        if (reference->tiled_scales && !check_tile_padding(look, first, rows))
            return false;
        first = after_slot(reference, first, rows);
    }
    for (int slot = 0; slot < reference->slots_per_rank; slot++)
        if (look->slot_rows[slot] != received->slot_rows[slot])
            return ub_failed(look->error, "slot %d has %u rows, but is said to have %u", slot,
                             look->slot_rows[slot], received->slot_rows[slot]);
    for (int source = 0; source < reference->ranks; source++)
        if (look->source_rows[source] != received->source_rows[source])
            return ub_failed(look->error, "%u rows came from rank %d, but %u are said to have",
                             look->source_rows[source], source, received->source_rows[source]);
    return true;
}

bool ub_check_dispatch(const ub_reference *reference, int rank, const ub_received *received,
                       ub_error *error)
{
    uint32_t *counts = calloc((size_t)reference->slots_per_rank + reference->ranks, sizeof *counts);
    if (!counts)
        return ub_failed(error, "out of memory");
    inspection look = {reference, received, rank, counts, counts + reference->slots_per_rank,
                       error};
    bool ok = inspect(&look);
    free(counts);
    if (!ok)
        ub_error_prefix(error, "dispatch gave rank %d a wrong result", rank);
    return ok;
}

/* ---- combine ---- */

typedef struct {
    int count;
    uint64_t streams[MAX_PICKS];
    double weights[MAX_PICKS];
} mixture;

static void add_expert(mixture *mix, uint64_t stream, double weight)
{
    mix->streams[mix->count] = stream;
    mix->weights[mix->count++] = weight;
}

typedef struct {
    double sums[CHANNELS_PER_WORD], magnitudes[CHANNELS_PER_WORD];
} mixed_word;

static inline mixed_word mix_word(const ub_reference *reference, const mixture *mix, int index)
{
    bool fp16 = reference->fp16;
    mixed_word mixed = {{0}, {0}};
    for (int i = 0; i < mix->count; i++) {
        uint64_t word = result_word(reference, mix->streams[i], (size_t)index);
        for (int c = 0; c < CHANNELS_PER_WORD; c++) {
            double term = mix->weights[i] * ub_plain_from_half((uint16_t)(word >> 16 * c), fp16);
            mixed.sums[c] += term;
            mixed.magnitudes[c] += fabs(term);
        }
    }
    return mixed;
}

static void write_mixture(const ub_reference *reference, const mixture *mix, uint16_t *row)
{
    for (int first = 0; first < reference->hidden; first += CHANNELS_PER_WORD) {
        mixed_word mixed = mix_word(reference, mix, first / CHANNELS_PER_WORD);
        for (int c = 0; c < CHANNELS_PER_WORD && first + c < reference->hidden; c++)
            row[first + c] = ub_plain_to_half(mixed.sums[c], reference->fp16);
    }
}

static void write_result(const ub_reference *reference, uint64_t stream, uint16_t *row)
{
    size_t whole = (size_t)reference->hidden / CHANNELS_PER_WORD;
    for (size_t i = 0; i < whole; i++)
        memcpy(row + i * CHANNELS_PER_WORD, &(uint64_t){result_word(reference, stream, i)}, 8);
    memcpy(row + whole * CHANNELS_PER_WORD, &(uint64_t){result_word(reference, stream, whole)},
           reference->hidden % CHANNELS_PER_WORD * sizeof *row);
}

void ub_reference_experts(const ub_reference *reference, int rank, const ub_received *received,
                          uint16_t *results)
{
    const int32_t *origin = received->origins;
    if (!reference->by_rank) {
        size_t first = 0, hidden = (size_t)reference->hidden;
        for (int slot = 0; slot < reference->slots_per_rank; slot++) {
            int expert = expert_in(reference, rank, slot);
            for (size_t row = first; row < first + received->slot_rows[slot]; row++)
                write_result(reference,
                             stream_of(reference, origin[2 * row], origin[2 * row + 1], expert),
                             results + row * hidden);
            first = after_slot(reference, first, received->slot_rows[slot]);
        }
        return;
    }
    for (size_t row = 0, rows = rows_by_rank(reference, received); row < rows; row++, origin += 2) {
        mixture mix;
        mix.count = 0;
        for (size_t pick = row * reference->topk; pick < (row + 1) * reference->topk; pick++)
            if (received->slots[pick] >= 0) {
                int expert = expert_in(reference, rank, received->slots[pick]);
                add_expert(&mix, stream_of(reference, origin[0], origin[1], expert),
                           reference->unweighted ? 1 : received->weights[pick]);
            }
        write_mixture(reference, &mix, results + row * reference->hidden);
    }
}

static bool is_lost(const ub_reference *reference, int expert)
{
    return reference->is_lost && expert >= 0 && reference->is_lost[expert];
}

static bool picks_lost_expert(const ub_reference *reference, int rank, int token)
{
    for (int k = 0; k < reference->topk; k++)
        if (is_lost(reference, reference->ids[first_pick(reference, rank, token) + k]))
            return true;
    return false;
}

int ub_reference_lost_tokens(const ub_reference *reference, int rank)
{
    int lost = 0;
    for (int token = 0; token < ub_reference_tokens(reference, rank); token++)
        lost += picks_lost_expert(reference, rank, token);
    return lost;
}

void ub_reference_forget_deliveries(const ub_reference *reference, int rank)
{
    for (size_t pick = first_pick(reference, rank, 0); pick < first_pick(reference, rank + 1, 0);
         pick++)
        reference->deliveries[pick] = 0;
}

static bool check_lost_token(const ub_reference *reference, int rank, int token,
                             const uint16_t *sum, ub_error *error)
{
    for (int channel = 0; channel < reference->hidden; channel++)
        if (!isnan(ub_plain_from_half(sum[channel], reference->fp16)))
            return ub_failed(error,
                             "combine gave rank %d a wrong sum: token %d lost an expert, "
                             "but channel %d of its sum is not NaN",
                             rank, token, channel);
    return true;
}

static bool check_token(const ub_reference *reference, int rank, int token, const uint16_t *sum,
                        ub_error *error)
{
    mixture mix;
    mix.count = 0;
    size_t first = first_pick(reference, rank, token);
    for (int k = 0; k < reference->topk; k++) {
        int expert = reference->ids[first + k];
        if (expert < 0 || is_lost(reference, expert) ||
            (reference->unweighted && pick_of(reference, rank, token, expert) < k))
            continue;
        if (reference->deliveries[first + pick_of(reference, rank, token, expert)] == 0)
            return ub_failed(error,
                             "dropped: dispatch never brought token %d of rank %d to expert %d",
                             token, rank, expert);
        add_expert(&mix, stream_of(reference, rank, token, expert),
                   reference->unweighted ? 1 : weight_of(reference, rank, token, k));
    }
    if (picks_lost_expert(reference, rank, token))
        return check_lost_token(reference, rank, token, sum, error);

    const double rounding = reference->fp16 ? 0x1p-11 : 0x1p-8, fp32_roundings = 0x1p-15;
    bool rounds_parts = reference->by_rank || (reference->dedup && !reference->fp16);
    double of_terms = fp32_roundings + (rounds_parts ? rounding : 0);
    for (int channel = 0; channel < reference->hidden; channel += CHANNELS_PER_WORD) {
        mixed_word mixed = mix_word(reference, &mix, channel / CHANNELS_PER_WORD);
        for (int c = 0; c < CHANNELS_PER_WORD && channel + c < reference->hidden; c++) {
            double got = ub_plain_from_half(sum[channel + c], reference->fp16),
                   exact = mixed.sums[c];
            if (!(fabs(got - exact) <= rounding * fabs(exact) + of_terms * mixed.magnitudes[c]))
                return ub_failed(error,
                                 "combine gave rank %d a wrong sum: token %d, channel %d is %g, "
                                 "not %g",
                                 rank, token, channel + c, got, exact);
        }
    }
    return true;
}

bool ub_check_combine(const ub_reference *reference, int rank, const uint16_t *sums,
                      ub_error *error)
{
    for (int token = 0; token < ub_reference_tokens(reference, rank); token++)
        if (!check_token(reference, rank, token, sums + (size_t)token * reference->hidden, error))
            return false;
    return true;
}

/* ---- weights that travel back ---- */

static float returned_weight(const ub_reference *reference, const int32_t *origin, int expert)
{
    return (float)(1 + (ub_scramble(~stream_of(reference, origin[0], origin[1], expert)) >> 41));
}

void ub_reference_returned_weights(const ub_reference *reference, int rank,
                                   const ub_received *received, float *weights)
{
    size_t topk = (size_t)reference->topk;
    if (reference->by_rank) {
        for (size_t pick = 0, end = rows_by_rank(reference, received) * topk; pick < end; pick++)
            if (received->slots[pick] >= 0)
                weights[pick] = returned_weight(reference, received->origins + 2 * (pick / topk),
                                                expert_in(reference, rank, received->slots[pick]));
        return;
    }
    size_t first = 0;
    for (int slot = 0; slot < reference->slots_per_rank; slot++) {
        for (size_t row = first; row < first + received->slot_rows[slot]; row++)
            weights[row] = returned_weight(reference, received->origins + 2 * row,
                                           expert_in(reference, rank, slot));
        first = after_slot(reference, first, received->slot_rows[slot]);
    }
}

/* The rank that served a pick, by its place in `deliveries`; or -1. */
static int server_of(const ub_reference *reference, size_t pick)
{
    int delivery = reference->deliveries[pick];
    return delivery ? (delivery - 1) / reference->slots_per_rank : -1;
}

bool ub_check_returned_weights(const ub_reference *reference, int rank, uint64_t silent,
                               const float *weights, ub_error *error)
{
    for (int token = 0; token < ub_reference_tokens(reference, rank); token++)
        for (int k = 0; k < reference->topk; k++) {
            size_t first = first_pick(reference, rank, token);
            int expert = reference->ids[first + k];
            float got = *weights++, expected = 0;
            if (expert >= 0) {
                int server = server_of(reference, first + pick_of(reference, rank, token, expert));
                expected = silent >> (unsigned)server % 64 & 1
                               ? NAN
                               : returned_weight(reference, (int32_t[]){rank, token}, expert);
            }
            if (isnan(expected) ? !isnan(got) : got != expected)
                return ub_failed(error,
                                 "combine gave rank %d a wrong weight: token %d, pick %d is %g, "
                                 "not %g",
                                 rank, token, k, got, expected);
        }
    return true;
}

/* ---- counts ---- */

size_t ub_reference_capacity(const ub_reference *reference, const ub_received *received)
{
    size_t rows = 0;
    for (int slot = 0; slot < reference->slots_per_rank; slot++)
        rows = after_slot(reference, rows, received->slot_rows[slot]);
    return reference->by_rank ? rows_by_rank(reference, received) : rows;
}

ub_inflow ub_reference_inflow(const ub_reference *reference, int rank)
{
    ub_inflow inflow = {0, 0};
    for (int source = 0; source < reference->ranks; source++)
        for (int token = 0; source != rank && token < ub_reference_tokens(reference, source);
             token++) {
            uint64_t before = inflow.picks;
            for (int k = 0; k < reference->topk; k++)
                inflow.picks +=
                    server_of(reference, first_pick(reference, source, token) + k) == rank;
            inflow.tokens += inflow.picks > before;
        }
    return inflow;
}

void ub_reference_traffic(const ub_reference *reference, uint64_t *rows)
{
    size_t ranks = (size_t)reference->ranks;
    memset(rows, 0, ranks * ranks * sizeof *rows);
    for (int from = 0; from < reference->ranks; from++)
        for (int token = 0; token < ub_reference_tokens(reference, from); token++) {
            int places[MAX_PICKS];
            for (int k = 0; k < reference->topk; k++) {
                int delivery = reference->deliveries[first_pick(reference, from, token) + k];
                places[k] = delivery ? (delivery - 1) / reference->slots_per_rank : from;
                bool counts = places[k] != from;
                for (int earlier = 0; earlier < k; earlier++)
                    counts &= places[earlier] != places[k];
                rows[from * ranks + places[k]] += counts;
            }
        }
}
