/*
 * row_sieve.inc: the kernels of row_sieve.h over one level's primitives. The including file defines
 * TARGET, and LEVEL(name) to give that level's name for a type or function.
 *
 * No branch or address in combine and spend depends on a column, so many loads are in flight.
 */
#define Register LEVEL(Register)
#define FOR_EACH_REGISTER(at, bytes)                                                               \
    _Pragma("GCC unroll 8") for (size_t at = 0; (at) < (bytes); (at) += sizeof(Register))

TARGET ALWAYS_INLINE Register LEVEL(load)(const void *line, size_t at) {
    Register value;

    memcpy(&value, (const char *)line + at, sizeof(value));
    return value;
}

TARGET ALWAYS_INLINE void LEVEL(store)(void *line, size_t at, Register value) {
    memcpy((char *)line + at, &value, sizeof(value));
}

TARGET ALWAYS_INLINE void LEVEL(combine_by)(LineOperation operation, BitLine *rows,
                                            const BitLine *column, LiveLines live) {
    for (uint32_t i = 0; i < live.count; i++) {
        BitLine *to = &rows[live.lines[i]];
        const BitLine *from = &column[live.lines[i] - live.column_start];

        FOR_EACH_REGISTER(at, LINE_BYTES) {
            Register value = LEVEL(load)(from, at);

            if (operation == LINE_AND)
                value &= LEVEL(load)(to, at);
            else if (operation == LINE_OR)
                value |= LEVEL(load)(to, at);
            LEVEL(store)(to, at, value);
        }
    }
}

TARGET static void LEVEL(combine)(LineOperation operation, BitLine *rows, const BitLine *column,
                                  LiveLines live) {
    if (operation == LINE_AND)
        LEVEL(combine_by)(LINE_AND, rows, column, live);
    else if (operation == LINE_OR)
        LEVEL(combine_by)(LINE_OR, rows, column, live);
    else
        LEVEL(combine_by)(LINE_COPY, rows, column, live);
}

TARGET static void LEVEL(spend)(const uint8_t *costs, Budgets *budgets, const CellLine *column,
                                LiveLines live) {
    __auto_type table = LEVEL(load_table)(costs);

    for (uint32_t i = 0; i < live.count; i++) {
        uint8_t *low = budgets[live.lines[i]].rows, *high = low + LINE_BYTES;
        const CellLine *from = &column[live.lines[i] - live.column_start];

        FOR_EACH_REGISTER(at, LINE_BYTES) {
            Register pairs = LEVEL(load)(from, at);

            LEVEL(store)(low, at, LEVEL(pay)(LEVEL(load)(low, at), table, pairs));
            LEVEL(store)(high, at,
                         LEVEL(pay)(LEVEL(load)(high, at), table, LEVEL(high_nibbles)(pairs)));
        }
    }
}

TARGET ALWAYS_INLINE uint32_t LEVEL(drop_zero)(const void *states, size_t bytes, uint8_t *lines,
                                               uint32_t count) {
    uint32_t kept = 0;

    for (uint32_t i = 0; i < count; i++) {
        uint8_t line = lines[i];
        Register any = {0};

        FOR_EACH_REGISTER(at, bytes) {
            any |= LEVEL(load)(states, line * bytes + at);
        }
        lines[kept] = line;
        kept += LEVEL(has_bits)(any);
    }
    return kept;
}

TARGET static uint32_t LEVEL(drop_empty)(const BitLine *rows, uint8_t *lines, uint32_t count) {
    return LEVEL(drop_zero)(rows, sizeof(BitLine), lines, count);
}

TARGET static uint32_t LEVEL(drop_spent)(const Budgets *budgets, uint8_t *lines, uint32_t count) {
    return LEVEL(drop_zero)(budgets, sizeof(Budgets), lines, count);
}

TARGET static uint64_t LEVEL(unspent)(const uint8_t *budgets) {
    uint64_t mask = 0;

    FOR_EACH_REGISTER(at, 64) {
        mask |= LEVEL(nonzero_bytes)(LEVEL(load)(budgets, at)) << at;
    }
    return mask;
}

static const RowSieve LEVEL(sieve) = {LEVEL(combine), LEVEL(spend), LEVEL(drop_empty),
                                      LEVEL(drop_spent), LEVEL(unspent)};

#undef FOR_EACH_REGISTER
#undef Register
#undef LEVEL
#undef TARGET
