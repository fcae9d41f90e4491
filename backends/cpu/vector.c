/* Compiled once for each instruction set, with VARIANT (its name) and WIDTH (bytes a vector). The
 * loops over keys are written so that the compiler vectorises them. */
#include "backends/cpu/vector.h"

#include <stdatomic.h>
#include <string.h>

#define UB_LANE static inline
#include "backends/numbers.h"

typedef uint32_t words __attribute__((vector_size(WIDTH)));
typedef float floats __attribute__((vector_size(WIDTH)));
typedef words loose_words __attribute__((aligned(1), may_alias));

static void copy(void *to, const void *from, size_t bytes)
{
    loose_words *out = to;
    const loose_words *in = from;
    for (; bytes >= 4 * sizeof(words); bytes -= 4 * sizeof(words), in += 4, out += 4) {
        words a = in[0], b = in[1], c = in[2], d = in[3];
        out[0] = a, out[1] = b, out[2] = c, out[3] = d;
    }
    if (bytes)
        memcpy(out, in, bytes);
}

#ifdef __AVX__
/* Intel and AMD promise that an aligned 16-byte move is atomic on processors with AVX. They do not
 * promise it of the halves of a wider one, so `volatile` keeps these from being merged. */
typedef uint32_t block __attribute__((vector_size(16), may_alias));

static void copy_blocks(void *to, const void *from, size_t bytes)
{
    for (size_t i = 0; i < bytes / sizeof(block); i++)
        ((volatile block *)to)[i] = ((const volatile block *)from)[i];
}
#else
typedef _Atomic uint64_t block;

static void copy_blocks(void *to, const void *from, size_t bytes)
{
    for (size_t i = 0; i < bytes / sizeof(block); i++)
        atomic_store_explicit((block *)to + i,
                              atomic_load_explicit((const block *)from + i, memory_order_relaxed),
                              memory_order_relaxed);
}
#endif

/* Sums one vector of every row. A word holds two bf16 values, and each is a float once it stands
 * alone in the upper half, so nothing is shuffled. */
static inline void sum_vector(char *out, const void *const *rows, const float *weights, int count,
                              size_t at, size_t bytes)
{
    floats sums[2] = {{0}, {0}};
    for (int i = 0; i < count; i++) {
        words pairs = {0};
        memcpy(&pairs, (const char *)rows[i] + at, bytes);
        sums[0] += (floats)(pairs << 16) * weights[i];
        sums[1] += (floats)(pairs & 0xffff0000u) * weights[i];
    }
    words halves[2];
    for (int i = 0; i < 2; i++) {
        words bits = (words)sums[i];
        words is_nan = (words)(sums[i] != sums[i]); // NOLINT(misc-redundant-expression)
        words rounded = (bits + 0x7fffu + (bits >> 16 & 1)) & 0xffff0000u;
        halves[i] = (rounded & ~is_nan) | (0x7fc00000u & is_nan);
    }
    words pairs = halves[0] >> 16 | halves[1];
    memcpy(out + at, &pairs, bytes);
}

static void sum_fp16(uint16_t *out, const void *const *rows, const float *weights, int count,
                     size_t channels)
{
    enum { PIECE = 256 };
    for (size_t first = 0; first < channels; first += PIECE) {
        size_t n = channels - first < PIECE ? channels - first : PIECE;
        float sums[PIECE] = {0};
        for (int i = 0; i < count; i++)
            for (size_t c = 0; c < n; c++)
                sums[c] += ub_widen(((const uint16_t *)rows[i])[first + c], UB_FP16) * weights[i];
        for (size_t c = 0; c < n; c++)
            out[first + c] = ub_narrow(sums[c], UB_FP16);
    }
}

static void sum(void *out, const void *const *rows, const float *weights, int count, size_t bytes,
                int dtype)
{
    if (dtype == UB_FP16) {
        sum_fp16(out, rows, weights, count, bytes / 2);
        return;
    }
    size_t at = 0;
    for (; at + WIDTH <= bytes; at += WIDTH)
        sum_vector(out, rows, weights, count, at, WIDTH);
    if (at < bytes)
        sum_vector(out, rows, weights, count, at, bytes - at);
}

static inline __attribute__((always_inline)) void quantise_as(uint8_t *restrict values,
                                                              float *scales, const uint16_t *token,
                                                              int hidden, int dtype, int kind)
{
    int group = ub_scale_group(kind, hidden);
    for (int first = 0; first < hidden; first += group) {
        int end = hidden - first < group ? hidden : first + group;
        uint32_t largest = 0;
        for (int c = first; c < end; c++) {
            uint32_t magnitude = ub_finite_magnitude(ub_widen(token[c], dtype));
            largest = magnitude > largest ? magnitude : largest;
        }
        ub_scale scale = ub_scale_for(largest, kind);
        *scales++ = scale.scale;
        for (int c = first; c < end; c++)
            values[c] = ub_quantised(ub_widen(token[c], dtype) * scale.inverse, kind);
    }
}

/* Each pair of types gets loops of its own. */
static void quantise(void *values, float *scales, const void *token, const ub_shape *shape)
{
    int hidden = (int)shape->rows.hidden;
    if (shape->dtype == UB_BF16 && shape->quantise == UB_TO_FP8)
        quantise_as(values, scales, token, hidden, UB_BF16, UB_TO_FP8);
    else if (shape->dtype == UB_BF16)
        quantise_as(values, scales, token, hidden, UB_BF16, UB_TO_INT8);
    else if (shape->quantise == UB_TO_FP8)
        quantise_as(values, scales, token, hidden, UB_FP16, UB_TO_FP8);
    else
        quantise_as(values, scales, token, hidden, UB_FP16, UB_TO_INT8);
}

static inline int count(const int32_t *values, int n, int32_t low, int32_t high)
{
    uint32_t span = (uint32_t)high - (uint32_t)low;
    int found = 0;
    for (int i = 0; i < n; i++)
        found += (uint32_t)values[i] - (uint32_t)low < span;
    return found;
}

static int32_t least(const int32_t *values, int n, int32_t low)
{
    /* Values below `low` wrap round to distances beyond any real one. */
    uint32_t nearest = (uint32_t)INT32_MAX - (uint32_t)low;
    for (int i = 0; i < n; i++) {
        uint32_t distance = (uint32_t)values[i] - (uint32_t)low;
        nearest = distance < nearest ? distance : nearest;
    }
    return (int32_t)((uint32_t)low + nearest);
}

enum { STRETCH = 32 }; /* values tested at once, before any is looked at alone */

static inline bool any_within(const int32_t *values, int32_t low, uint32_t span)
{
    words hits = {0};
    for (size_t i = 0; i < STRETCH * sizeof *values / WIDTH; i++)
        hits |= (words)(((const loose_words *)values)[i] - (uint32_t)low < span);
    uint64_t parts[WIDTH / 8], any = 0;
    memcpy(parts, &hits, WIDTH);
    for (int i = 0; i < WIDTH / 8; i++)
        any |= parts[i];
    return any != 0;
}

static int find(const int32_t *values, int from, int n, int32_t value)
{
    while (from + STRETCH <= n && !any_within(values + from, value, 1))
        from += STRETCH;
    while (from < n && values[from] != value)
        from++;
    return from;
}

static void histogram(const int32_t *values, int n, int32_t low, int bins, uint32_t *counts)
{
    if (bins == 1) {
        counts[0] = (uint32_t)count(values, n, low, low + 1);
        return;
    }
    memset(counts, 0, (size_t)bins * sizeof *counts);
    for (int first = 0; first < n; first += STRETCH) {
        if (first + STRETCH <= n && !any_within(values + first, low, (uint32_t)bins))
            continue;
        for (int i = first; i < n && i < first + STRETCH; i++)
            if ((uint32_t)values[i] - (uint32_t)low < (uint32_t)bins)
                counts[values[i] - low]++;
    }
}

#define QUOTE(name) #name
#define TEXT(name) QUOTE(name)
#define PASTE(name) ub_vector_##name
#define SYMBOL(name) PASTE(name)

const ub_vector SYMBOL(VARIANT) = {
    TEXT(VARIANT), sizeof(block), copy, copy_blocks, sum, quantise, count, least, find, histogram,
};
