/*
 * hamming_filter.inc: the vector form of hamming_filter, over one level's primitives.
 *
 * hamming.c includes this once for each level, having defined LEVEL(name), TARGET, LANES (words in
 * a vector) and these, all under LEVEL():
 *
 *   Vector, load(words), load_some(words, count), differ(a, b), add(a, b), splat(word)
 *   count_bits(v)   partial counts for each lane, which may be added up to 31 times
 *   fold(a, b)      sums of neighbouring lanes, a's first
 *   total(v)        each lane's partial counts as one number
 *   at_most(v, limit)   a bit for each lane that is within the limit
 *
 * A block is LANES codes, and ends as one vector of their distances.
 */

#define Vector LEVEL(Vector)

/* Folds `count` vectors, a power of two, into one. */
TARGET ALWAYS_INLINE Vector LEVEL(fold_all)(Vector *vectors, size_t count) {
#pragma GCC unroll 4
    for (; count > 1; count /= 2)
#pragma GCC unroll 4
        for (size_t i = 0; i < count / 2; i++)
            vectors[i] = LEVEL(fold)(vectors[2 * i], vectors[2 * i + 1]);
    return vectors[0];
}

/* For 1, 2 or 4 words, where `query` is repeated to fill a block. */
TARGET ALWAYS_INLINE Vector LEVEL(short_block)(const uint64_t *codes, size_t words,
                                               const Vector *query) {
    Vector counts[4];

#pragma GCC unroll 4
    for (size_t i = 0; i < words; i++)
        counts[i] = LEVEL(count_bits)(
            LEVEL(differ)(LEVEL(load)(codes + i * LANES), query[i * LANES % words / LANES]));
    return LEVEL(total)(LEVEL(fold_all)(counts, words));
}

/* The distance of one code of any length, spread over the lanes. */
TARGET ALWAYS_INLINE Vector LEVEL(long_code)(const uint64_t *code, size_t words,
                                             const uint64_t *query) {
    size_t whole = words / LANES * LANES;
    Vector sum = LEVEL(splat)(0);

    for (size_t i = 0; i < whole; i += LANES)
        sum = LEVEL(add)(sum, LEVEL(total)(LEVEL(count_bits)(
                                  LEVEL(differ)(LEVEL(load)(code + i), LEVEL(load)(query + i)))));
    if (whole < words)
        sum = LEVEL(add)(sum, LEVEL(total)(LEVEL(count_bits)(
                                  LEVEL(differ)(LEVEL(load_some)(code + whole, words - whole),
                                                LEVEL(load_some)(query + whole, words - whole)))));
    return sum;
}

TARGET ALWAYS_INLINE Vector LEVEL(long_block)(const uint64_t *codes, size_t words,
                                              const uint64_t *query) {
    Vector sums[LANES];

#pragma GCC unroll 8
    for (size_t i = 0; i < LANES; i++)
        sums[i] = LEVEL(long_code)(codes + i * words, words, query);
    return LEVEL(fold_all)(sums, LANES);
}

/* Needs count >= LANES. The last block steps back over the one before, so as not to overrun. */
TARGET ALWAYS_INLINE uint32_t LEVEL(filter_blocks)(const uint64_t *codes, uint32_t count,
                                                   size_t words, bool is_short,
                                                   const uint64_t *query, uint32_t limit,
                                                   NearCode *near) {
    Vector limits = LEVEL(splat)(limit);
    Vector repeated[2];
    uint64_t lanes[2 * LANES];
    uint32_t found = 0;

    if (is_short) {
#pragma GCC unroll 16
        for (size_t i = 0; i < (size_t)2 * LANES; i++)
            lanes[i] = query[i % words];
        repeated[0] = LEVEL(load)(lanes);
        repeated[1] = LEVEL(load)(lanes + LANES);
    }
    for (uint32_t next = 0; next < count; next += LANES) {
        uint32_t first = LESSER(next, count - LANES);
        const uint64_t *block = codes + first * words;
        Vector distances = is_short ? LEVEL(short_block)(block, words, repeated)
                                    : LEVEL(long_block)(block, words, query);
        uint32_t passed = LEVEL(at_most)(distances, limits);

        if (__builtin_expect(passed == 0, 1))
            continue;
        memcpy(lanes, &distances, sizeof(distances));
        for (passed &= ~0U << (next - first); passed != 0; passed &= passed - 1) {
            uint32_t lane = (uint32_t)__builtin_ctz(passed);

            near[found++] = (NearCode){(uint16_t)(first + lane), (uint16_t)lanes[lane]};
        }
    }
    return found;
}

TARGET static uint32_t LEVEL(filter)(const uint64_t *codes, uint32_t count, uint32_t words,
                                     const uint64_t *query, uint32_t limit, NearCode *near) {
    if (count < LANES)
        return filter_one_by_one(codes, count, words, query, limit, near);
    switch (words) {
    case 1:
        return LEVEL(filter_blocks)(codes, count, 1, true, query, limit, near);
    case 2:
        return LEVEL(filter_blocks)(codes, count, 2, true, query, limit, near);
    case 4:
        return LEVEL(filter_blocks)(codes, count, 4, true, query, limit, near);
    default:
        return LEVEL(filter_blocks)(codes, count, words, false, query, limit, near);
    }
}

#undef Vector
#undef LEVEL
#undef TARGET
#undef LANES
