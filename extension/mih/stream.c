/*
 * stream.c: from a query to a code and a radius, and from hits to TIDs.
 */
#include "mih/stream.h"

#include "bridge/code.h"
#include "mih/mih.h"

/* Most streams are asked for only a few rows, so the batches of TIDs start small. */
#define FIRST_BATCH 16

const Argument *query_center(const SearchQuery *query) {
    const Condition *smallest = query->conditions;

    if (query->ordered)
        return &query->order_by;
    for (int i = 1; i < query->condition_count; i++)
        if (query->conditions[i].radius < smallest->radius)
            smallest = &query->conditions[i];
    return &smallest->argument;
}

static bool is_same_code(const Code *code, const Argument *argument) {
    Code other = read_code(argument->value, argument->type);

    return other.bits == code->bits &&
           memcmp(code_bytes(&other), code_bytes(code), (code->bits + 7) / 8) == 0;
}

bool stream_start(Stream *stream, const SearchQuery *query, double farthest) {
    const Argument *center = query_center(query);
    Code code = read_code(center->value, center->type);

    /* Balls around any other center are left to the executor. */
    stream->radius = farthest;
    stream->recheck = false;
    for (int i = 0; i < query->condition_count; i++) {
        const Condition *ball = &query->conditions[i];

        if (&ball->argument == center || is_same_code(&code, &ball->argument))
            stream->radius = Min(stream->radius, ball->radius);
        else
            stream->recheck = true;
    }

    stream->code = code_as_words(&code);
    stream->sums_know_query = false;
    stream->hit_count = 0;
    stream->batch_size = stream->radius < 0 ? 0 : query->ordered ? FIRST_BATCH : MAX_MATCHES;
    return stream->batch_size > 0;
}

PlaneSums *stream_plane_sums(Stream *stream) {
    MemoryContext outer = MemoryContextSwitchTo(stream->memory);

    if (stream->plane_sums == NULL)
        stream->plane_sums = plane_sums_create(stream->scope->width);
    MemoryContextSwitchTo(outer);
    if (!stream->sums_know_query)
        plane_sums_set_query(stream->plane_sums, stream->code);
    stream->sums_know_query = true;
    return stream->plane_sums;
}

/* Handles together all the hits that are like the first one without a TID. */
static void find_tids(const Part *parts, const MihHit *hits, int count, ItemPointerData *tids) {
    bool done[MAX_MATCHES] = {0};

    for (int first = 0; first < count; first++) {
        const Part *part = &parts[hits[first].source];
        uint32 positions[MAX_MATCHES], rows[MAX_MATCHES];
        ItemPointerData found[MAX_MATCHES];
        int places[MAX_MATCHES];
        int alike = 0;

        if (done[first])
            continue;
        for (int i = first; i < count; i++)
            if (hits[i].source == hits[first].source && hits[i].is_row == hits[first].is_row) {
                done[i] = true;
                places[alike] = i;
                positions[alike++] = hits[i].position;
            }
        if (!hits[first].is_row)
            segment_gather(part->segment, &mih_root(part->segment)->bucket_rows, positions, alike,
                           rows);
        part_tids(part, hits[first].is_row ? positions : rows, alike, found);
        for (int i = 0; i < alike; i++)
            tids[places[i]] = found[i];
    }
}

bool stream_next_matches(void *context, Matches *matches) {
    Stream *stream = context;

    if (stream->hit_count == 0 && stream->batch_size > 0)
        stream->hit_count = stream->next_hits(stream, &stream->hits);
    if (stream->hit_count == 0)
        return false;

    matches->count = (int)Min(stream->hit_count, (size_t)stream->batch_size);
    matches->recheck = stream->recheck;
    find_tids(stream->scope->parts, stream->hits, matches->count, matches->tids);
    stream->hits += matches->count;
    stream->hit_count -= matches->count;
    if (stream->hit_count > 0)
        stream->batch_size = Min(2 * stream->batch_size, MAX_MATCHES);
    return true;
}
