/*
 * gather.c: one visit for each page, whose visitor picks all the items that are wanted from it.
 */
#include "storage/gather.h"

#define PAGES_AT_ONCE 256
#define CACHE_LINE 64

typedef struct Gathering {
    const uint32 *positions;
    char *items;
    size_t item_bytes;
    uint32 starts[PAGES_AT_ONCE + 1]; /* among the positions, of each page's */
} Gathering;

static pg_attribute_always_inline void pick(const Gathering *gathering, int page, uint32 first,
                                            const char *item, size_t bytes) {
    const uint32 *positions = gathering->positions;
    char *to = gathering->items;

    for (size_t i = gathering->starts[page], end = gathering->starts[page + 1]; i < end; i++)
        memcpy(to + i * bytes, item + (positions[i] - first) * bytes, bytes);
}

/* It is shown the page's first wanted item. The others follow it under the same pin. */
static void pick_from_page(void *context, int page, uint32 first, uint32 count, const void *item) {
    const Gathering *gathering = context;

    switch (gathering->item_bytes) {
    case 1:
        pick(gathering, page, first, item, 1);
        break;
    case 2:
        pick(gathering, page, first, item, 2);
        break;
    case 4:
        pick(gathering, page, first, item, 4);
        break;
    case 8:
        pick(gathering, page, first, item, 8);
        break;
    default:
        pick(gathering, page, first, item, gathering->item_bytes);
    }
}

void segment_gather_nearby(const Segment *segment, const SegmentArray *array,
                           const uint32 *positions, uint32 count, void *items) {
    uint32 per_page = PAYLOAD_BYTES / array->item_bytes;
    ItemRun runs[PAGES_AT_ONCE];
    Gathering gathering;

    if (per_page == 0) {
        segment_gather(segment, array, positions, (int)count, items);
        return;
    }
    gathering.positions = positions;
    gathering.items = items;
    gathering.item_bytes = array->item_bytes;
    for (uint32 done = 0; done < count;) {
        int pages = 0;

        for (; done < count && pages < PAGES_AT_ONCE; pages++) {
            uint32 first = positions[done];
            uint32 reach = (uint32)Min(per_page - first % per_page, array->count - first);

            runs[pages] = (ItemRun){first, 1};
            gathering.starts[pages] = done++;
            while (done < count && positions[done] - first < reach)
                done++;
        }
        gathering.starts[pages] = done;
        segment_visit(segment, array, runs, pages, pick_from_page, &gathering);
    }
}

double gather_ns(const SegmentArray *array, double count) {
    double pages = array_page_count(array);
    double lines = 1 + (double)array->item_bytes / CACHE_LINE;

    return Min(count, pages) * PIN_NS + count * lines * GATHERED_LINE_NS;
}
