/*
 * directory.c: from keys to buckets. A key's rank in the occupancy bitmap indexes `starts`.
 */
#include "mih/mih.h"

#include "core/common/simd.h"

static pg_noinline void read_groups_ahead(const Segment *segment, const Probe *probes, int count) {
    const Directory *directories = mih_root(segment)->directories;
    ReadAhead ahead;

    if (!read_ahead_begin(&ahead, segment->index, segment->ring))
        return;
    for (int i = 0; i < count; i++)
        segment_want_cached(&ahead, segment, &directories[probes[i].table].groups,
                            probes[i].key / BUCKETS_PER_GROUP);
    read_ahead_finish(&ahead);
}

/* A bucket's end is nearly always on the page of its start. */
static pg_noinline void read_starts_ahead(const Segment *segment, const Probe *probes, int count,
                                          const ItemRun *numbers) {
    const Directory *directories = mih_root(segment)->directories;
    ReadAhead ahead;

    if (!read_ahead_begin(&ahead, segment->index, segment->ring))
        return;
    for (int i = 0; i < count; i++)
        segment_want_cached(&ahead, segment, &directories[probes[i].table].starts,
                            numbers[i].first);
    read_ahead_finish(&ahead);
}

/* Two passes, so that the cache misses of the second overlap. */
SIMD_CLONES(avx2, int, mih_find_buckets,
            (const Segment *segment, const Probe *probes, int count, ItemRun *buckets),
            (segment, probes, count, buckets)) {
    const Directory *directories = mih_root(segment)->directories;
    int empty = 0;

    read_groups_ahead(segment, probes, count);
    for (int i = 0; i < count; i++) {
        const Directory *directory = &directories[probes[i].table];
        uint32 place = probes[i].key % BUCKETS_PER_GROUP;
        BucketGroup group;
        uint32 number;

        segment_cached_item(segment, &directory->groups, probes[i].key / BUCKETS_PER_GROUP,
                            sizeof(group), &group);
        number = group.occupied_before + __builtin_popcount(group.occupied & ((1U << place) - 1));
        if (unlikely(number + (uint64)(group.occupied >> place & 1) >= directory->starts.count))
            report_damage(segment->index, "An occupancy bitmap counts too many buckets.");
        segment_prefetch_cached(segment, &directory->starts, number, sizeof(uint32));
        buckets[i] = (ItemRun){number, group.occupied >> place & 1};
    }
    read_starts_ahead(segment, probes, count, buckets);
    for (int i = 0; i < count; i++) {
        const SegmentArray *starts = &directories[probes[i].table].starts;
        uint32 start, end;

        segment_cached_item(segment, starts, buckets[i].first, sizeof(start), &start);
        segment_cached_item(segment, starts, buckets[i].first + buckets[i].count, sizeof(end),
                            &end);
        buckets[i] = (ItemRun){start, end - start};
        empty += end == start;
    }
    return empty;
}
