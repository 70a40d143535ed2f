/*
 * encode.h: sending rows down a draft's tree, and making their codes.
 */
#ifndef PGSIEVE_CORE_SCANN_ENCODE_H
#define PGSIEVE_CORE_SCANN_ENCODE_H

#include "core/scann/draft.h"

/* Is followed by leaves_per_row sign codes, and then by the fine code. */
typedef struct CodedRow {
    uint32_t slots;   /* how many of the sign codes count: none in an untrained group */
    LeafId leaves[2]; /* primary, and spilled or else the same */
    float distance;   /* these two are at least the original's: from its centroid, and from zero */
    float norm;
    float error; /* of the entry */
} CodedRow;

static inline SignCode *coded_signs(const Model *model, const CodedRow *row, uint32_t slot) {
    return sign_code_at(row + 1, model->fine.length, slot);
}

static inline FineCode *coded_fine(const Model *model, const CodedRow *row) {
    return (FineCode *)coded_signs(model, row, model->leaves_per_row);
}

static inline size_t coded_row_size(CodeShape fine, uint32_t leaves_per_row) {
    return sizeof(CodedRow) + leaves_per_row * sign_code_size(fine.length) + fine_size(fine);
}

static inline CodedRow *coded_row_at(const Model *model, const void *rows, size_t index) {
    return (CodedRow *)((const char *)rows +
                        index * coded_row_size(model->fine, model->leaves_per_row));
}

/* Each row's best trained group, or NO_GROUP if it belongs to another. */
void find_groups(const Draft *draft, Assigner *assigner, const Entry *rows, uint32_t count,
                 uint16_t *groups);

typedef struct Encoder Encoder;

/* About the memory that an encoder takes for each row of a batch. */
size_t encoder_row_size(const DraftPlan *plan);

Encoder *encoder_create(const Draft *draft, Assigner *assigner, uint32_t most_rows);

/* Finds the leaves of a batch of rows. A larger one reads each leaf's panel less often. */
void route_rows(Encoder *encoder, const Entry *rows, uint32_t count, CodedRow *coded);

/* Makes their codes. Row numbers are left to the caller. */
void encode_rows(Encoder *encoder, const Entry *rows, uint32_t count, CodedRow *coded);

#endif
