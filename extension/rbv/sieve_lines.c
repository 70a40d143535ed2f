/*
 * sieve_lines.c: ruling out whole lines by their shells and their extents, which needs no page.
 */
#include "rbv/sieve.h"

static uint32 keep_meeting_shells(const Shell *shells, const Probe *probe, uint8 *lines,
                                  uint32 count) {
    float nearest = probe->nearest, farthest = probe->farthest;
    uint32 kept = 0;

    for (uint32 i = 0; i < count; i++) {
        uint8 line = lines[i];

        lines[kept] = line;
        kept += shell_meets(&shells[line], nearest, farthest);
    }
    return kept;
}

void sieve_lines(const Window *window, const Probe *probe, const Survivors *before,
                 Survivors *survivors) {
    const Layout *layout = window->layout;
    uint32 offered = before != NULL ? before->live_count : window->lines;
    uint32 count = offered;
    uint8 *live = survivors->live;

    if (before != NULL)
        memcpy(live, before->live, sizeof(before->live));
    else
        for (size_t line = 0; line < MAX_STRIPE_LINES; line++)
            live[line] = (uint8)line;
    if (layout->extents != NULL)
        count = row_sieve()->keep_meeting(layout->extents + window->first_line, &probe->extent,
                                          live, count);
    count = keep_meeting_shells(layout->shells + window->first_line, probe, live, count);
    survivors->live_count = count;
    window->work->empty_probes += offered - count;

    if (before != NULL) {
        for (uint32 i = 0; i < count; i++)
            survivors->rows[live[i]] = before->rows[live[i]];
    } else if (count > 0) {
        for (uint32 i = 0; i < count; i++)
            memset(&survivors->rows[live[i]], 0xFF, sizeof(BitLine));
        keep_first_rows(&survivors->rows[live[count - 1]],
                        rows_in_line(layout, window->first_line + live[count - 1]));
    }
}
