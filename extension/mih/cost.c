/*
 * cost.c: what the planner is told about a mih search, by the model that the search itself uses.
 */
#include "mih/mih.h"

#include <math.h>

#include "core/mih/schedule.h"
#include "mih/filtered_scan.h"
#include "mih/jaccard.h"
#include "storage/gather.h"

#define MIH_SETUP_NS 500.0
#define HIT_NS 150.0

/* Guesses at the LIMIT, and at a radius that is not known when the query is planned. */
#define FIRST_ROWS 10
#define UNKNOWN_RADIUS(bits) ((bits) / 16)
#define UNKNOWN_JACCARD_RADIUS 0.3

static double share_within(const Part *part, double radius) {
    double bits = part->width;

    if (radius < 0 || radius >= bits)
        return radius < 0 ? 0 : 1;
    if (part->segment != NULL)
        return stored_codes(part->segment)
            ->share_within[(uint32)radius / histogram_bin_width(part->width)];

    /* The tail has no histogram. Assume a bell curve twice as wide as that of random codes. */
    return erfc((bits / 2 - radius) / sqrt(2 * bits)) / 2;
}

/* As if one condition gave all the rows that pass. */
static double copies_ns(const Part *part, double rows) {
    if (part->width > WIDEST_LISTED_CODE)
        return INFINITY;
    return rows * (code_entry_bytes(part->width) + sizeof(uint32)) * COPIED_BYTE_NS +
           flat_scan_ns(part->width, (uint32)rows, false);
}

static double scan_ns_under(const Part *part, const PlannedSearch *search, double unfiltered_ns) {
    return search->passing < 1
               ? Min(listed_scan_ns(part, search->passing * part->rows), unfiltered_ns)
               : unfiltered_ns;
}

static double search_ns(const Part *part, const PlannedSearch *search, double radius) {
    float flat_ns =
        (float)scan_ns_under(part, search, flat_scan_ns(part->width, part->rows, has_planes(part)));
    Schedule schedule;
    float probing_ns;

    if (search->passing < 1)
        flat_ns = Min(flat_ns, (float)copies_ns(part, search->passing * part->rows));
    if (hashed_layout(part) == NULL)
        return flat_ns;
    schedule_start(&schedule, hashed_layout(part), part->rows, NULL);
    probing_ns =
        schedule_ns_until(&schedule, (uint32)Min(Max(radius, 0), part->width) + 1, flat_ns);
    return Min(probing_ns, flat_ns);
}

static double distance_of_first_rows(const Part *part, double passing) {
    uint32 radius = 0;

    while (radius < part->width && share_within(part, radius) * part->rows * passing < FIRST_ROWS)
        radius += histogram_bin_width(part->width);
    return radius;
}

double mih_work_ns(const Work *work, uint32 width) {
    double words = code_words(width);

    return (double)work->probes * KEY_NS + (double)(work->probes - work->empty_probes) * BUCKET_NS +
           (double)work->candidates * ENTRY_WORD_NS * Min(words, ABBREV_WORDS) +
           (double)work->scanned * ROW_WORD_NS * words + (double)work->rechecked * FETCH_NS / 4 +
           (double)work->returned * HIT_NS;
}

SearchEstimate mih_estimate(const OperatorClass *operator_class, const Part *part,
                            const PlannedSearch *search) {
    uint32 usual_radius =
        search->strategy == STRATEGY_BALL ? UNKNOWN_RADIUS(part->width) : part->width;
    double radius = search->radius_known ? search->radius : usual_radius;
    double rows = share_within(part, radius) * part->rows;
    double first_radius = search->ordered ? distance_of_first_rows(part, search->passing) : radius;

    return (SearchEstimate){
        .matching_rows = rows,
        .startup_ns = MIH_SETUP_NS + search_ns(part, search, Min(radius, first_radius)),
        .total_ns =
            MIH_SETUP_NS + search_ns(part, search, radius) + rows * search->passing * HIT_NS,
    };
}

SearchEstimate jaccard_estimate(const OperatorClass *operator_class, const Part *part,
                                const PlannedSearch *search) {
    double usual_radius = search->strategy == STRATEGY_BALL ? UNKNOWN_JACCARD_RADIUS : 1;
    double radius = Min(Max(search->radius_known ? search->radius : usual_radius, 0), 1);
    double share = pow(radius, 16); /* for the tail: most pairs are far apart */
    double scan_ns = flat_scan_ns(part->width, part->rows, has_planes(part));

    if (part->segment != NULL)
        share = stored_codes(part->segment)->share_within[(int)(radius * HISTOGRAM_BINS)];

    /* scan_ns is for half of the planes. Assume that the query has the median weight. */
    if (has_planes(part))
        scan_ns *= Min(2.0 * weight_of_row(part->segment, part->rows / 2) / part->width + 0.02, 1);
    scan_ns = scan_ns_under(part, search, scan_ns);
    return (SearchEstimate){share * part->rows, MIH_SETUP_NS + scan_ns,
                            MIH_SETUP_NS + scan_ns + share * part->rows * search->passing * HIT_NS};
}
