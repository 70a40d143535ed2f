/*
 * read_ahead.c: advice to the kernel or, under direct I/O, reads into buffers.
 *
 * A read stream serves neither case well. It starts shallow, and a step is over before it has
 * deepened. And it hands every page to an I/O worker, of which there are few, also a page that the
 * kernel has cached and that the backend would copy sooner.
 */
#include "storage/read_ahead.h"

#include "executor/instrument.h"
#include "lib/qunique.h"
#include "miscadmin.h"
#include "storage/buf_internals.h"
#include "storage/fd.h"
#include "storage/smgr.h"
#include "utils/spccache.h"

#if PG_VERSION_NUM >= 180000
#include "storage/aio.h"
#include "storage/io_worker.h"
#endif

/* No copy from the kernel's cache takes this long, and few disks answer sooner. */
#define SHORTEST_WAIT_US 30

/* Naming a page that needed no disk wastes about a microsecond, which is the unit of credit. */
#define MOST_CREDIT 512

#define FEWEST_PAGES_AHEAD 8

/* The kernel reads ahead of so many consecutive blocks by itself, and advice would stop that. */
#define SEQUENTIAL_BLOCKS 8

/* Waits earn it and reading ahead spends it, so the time wasted stays below the time waited. */
static int credit;

static bool is_direct(void) {
    return io_direct_flags & IO_DIRECT_DATA;
}

/* Whether this backend has read a page of any relation since it was last asked. */
static bool has_missed(void) {
    static int64 reads_seen;
    int64 before = reads_seen;

    reads_seen = pgBufferUsage.shared_blks_read;
    return reads_seen != before;
}

static Buffer look_up_buffer(Relation relation, BlockNumber block) {
    BufferTag tag;
    uint32 hash;
    int id;

    InitBufferTag(&tag, &relation->rd_locator, MAIN_FORKNUM, block);
    hash = BufTableHashCode(&tag);
    LWLockAcquire(BufMappingPartitionLock(hash), LW_SHARED);
    id = BufTableLookup(&tag, hash);
    LWLockRelease(BufMappingPartitionLock(hash));
    return id < 0 ? InvalidBuffer : id + 1;
}

Buffer read_buffer_timed(Relation relation, BlockNumber block, BufferAccessStrategy ring) {
    int64 reads = pgBufferUsage.shared_blks_read;
    instr_time start, taken;
    Buffer buffer;

    INSTR_TIME_SET_CURRENT(start);
    buffer = ReadBufferExtended(relation, MAIN_FORKNUM, block, RBM_NORMAL, ring);
    if (pgBufferUsage.shared_blks_read == reads)
        return buffer;
    INSTR_TIME_SET_CURRENT(taken);
    INSTR_TIME_SUBTRACT(taken, start);
    if (INSTR_TIME_GET_MICROSEC(taken) >= SHORTEST_WAIT_US)
        credit = (int)Min(credit + (int64)INSTR_TIME_GET_MICROSEC(taken), MOST_CREDIT);
    return buffer;
}

void read_ahead_sample(Relation relation, BlockNumber block) {
    if (credit <= 0 && !is_direct() && has_missed() && !RelationUsesLocalBuffers(relation) &&
        look_up_buffer(relation, block) == InvalidBuffer)
        ReleaseBuffer(read_buffer_timed(relation, block, NULL));
}

bool read_ahead_begin(ReadAhead *ahead, Relation relation, BufferAccessStrategy ring) {
    Oid tablespace;
    int room;

    if (is_direct() && has_missed())
        credit = MOST_CREDIT;
    if (credit <= 0)
        return false;
    credit--;
    if (RelationUsesLocalBuffers(relation) || (is_direct() && PG_VERSION_NUM < 170000))
        return false;

    /* Pages wait unpinned until they are used, so they must not crowd each other out. */
    room = Max(NBuffers / MaxBackends * 2, FEWEST_PAGES_AHEAD);
    if (ring != NULL)
        room = Min(room, Max(GetAccessStrategyBufferCount(ring) / 2, 1));
    tablespace = relation->rd_rel->reltablespace;
    ahead->relation = relation;
    ahead->ring = ring;
    ahead->depth = ring != NULL ? get_tablespace_maintenance_io_concurrency(tablespace)
                                : get_tablespace_io_concurrency(tablespace);
    ahead->room = is_direct() ? Min(room, MOST_PAGES_AHEAD) : MOST_PAGES_AHEAD;
    ahead->count = 0;
    return ahead->depth > 0;
}

bool read_ahead_add(ReadAhead *ahead, BlockNumber block, Buffer *note) {
    Buffer buffer;

    if (ahead->count > 0 && ahead->missing[ahead->count - 1].block == block)
        return true;
    if (ahead->count == ahead->room)
        return false;
    buffer = look_up_buffer(ahead->relation, block);
    if (note != NULL)
        *note = buffer;
    if (buffer == InvalidBuffer)
        ahead->missing[ahead->count++] = (MissingPage){block, note};
    return true;
}

/* How many of pages[0 .. count) are consecutive blocks. */
static int neighbours(const MissingPage *pages, int count) {
    int length = 1;

    while (length < count && pages[length].block == pages->block + length)
        length++;
    return length;
}

static void advise_kernel(const ReadAhead *ahead) {
    for (int first = 0, length; first < ahead->count; first += length) {
        BlockNumber block = ahead->missing[first].block;

        length = neighbours(ahead->missing + first, ahead->count - first);
        if (length == ahead->count && length >= SEQUENTIAL_BLOCKS)
            return;
#if PG_VERSION_NUM >= 170000
        smgrprefetch(RelationGetSmgr(ahead->relation), MAIN_FORKNUM, block, length);
#else
        for (int i = 0; i < length; i++)
            smgrprefetch(RelationGetSmgr(ahead->relation), MAIN_FORKNUM, block + i);
#endif
    }
    credit = Max(credit - ahead->count, 0);
}

#if PG_VERSION_NUM >= 170000

/* One read, of neighbouring pages. */
typedef struct Read {
    ReadBuffersOperation operation;
    bool must_wait;
    int first; /* among the missing pages */
    int count;
} Read;

/*
 * Starts to read as many of the missing pages [first, end) as one read takes. `buffers` is by
 * missing page, so a pin that the server takes beyond a read's end is handed to the next read.
 */
static void start_read(const ReadAhead *ahead, Buffer *buffers, int first, int end, int flags,
                       Read *read) {
    Assert(first >= 0 && first < end);
    *read = (Read){.operation = {.rel = ahead->relation,
                                 .smgr = RelationGetSmgr(ahead->relation),
                                 .forknum = MAIN_FORKNUM,
                                 .strategy = ahead->ring},
                   .first = first,
                   .count = neighbours(ahead->missing + first, Min(end - first, io_combine_limit))};
#if PG_VERSION_NUM >= 180000
    read->operation.persistence = ahead->relation->rd_rel->relpersistence;
#endif
    read->must_wait = StartReadBuffers(&read->operation, buffers + first,
                                       ahead->missing[first].block, &read->count, flags);
}

static void end_read(const ReadAhead *ahead, const Buffer *buffers, Read *read) {
    if (read->must_wait)
        WaitReadBuffers(&read->operation);
    for (int i = read->first; i < read->first + read->count; i++) {
        if (ahead->missing[i].note != NULL)
            *ahead->missing[i].note = -buffers[i];
        ReleaseBuffer(buffers[i]);
    }
}

#endif

#if PG_VERSION_NUM >= 180000

/* Where the last 1 / `parts` of the reads begin among the missing pages. */
static int last_share(const ReadAhead *ahead, int parts) {
    int starts[MOST_PAGES_AHEAD], reads = 0;

    for (int first = 0; first < ahead->count;
         first += neighbours(ahead->missing + first, Min(ahead->count - first, io_combine_limit)))
        starts[reads++] = first;
    return starts[reads * (parts - 1) / parts];
}

/*
 * Keeps a queue of reads in progress. An I/O worker does one at a time, so where workers serve the
 * queue, the backend reads a share of its own instead of sleeping.
 */
static void read_into_buffers(const ReadAhead *ahead) {
    int depth = Min(Min(ahead->depth, io_max_concurrency), ahead->count);
    int workers = io_method == IOMETHOD_WORKER ? Min(io_workers, depth) : 0;
    int own_first = workers > 0 ? last_share(ahead, workers + 1) : ahead->count;
    int most_pins = Max((int)GetAdditionalPinLimit() / 2, 1); /* the queue's, and its own read's */
    int next = 0, next_own = own_first, unpinned = 0, started = 0, ended = 0;
    Buffer buffers[MOST_PAGES_AHEAD] = {0};

    /* Not on the stack, because the server stores results here until an error's cleanup. */
    Read *queue = palloc((depth + 1) * sizeof(Read)), *own = &queue[depth];

    while (unpinned < own_first || next_own < ahead->count) {
        pgaio_enter_batchmode();
        while (next < own_first && started - ended < depth && next - unpinned < most_pins) {
            Read *read = &queue[started++ % depth];

            start_read(ahead, buffers, next, Min(own_first, unpinned + most_pins), 0, read);
            next += read->count;
        }
        pgaio_exit_batchmode();

        if (next_own < ahead->count) {
            start_read(ahead, buffers, next_own, Min(ahead->count, next_own + most_pins),
                       READ_BUFFERS_SYNCHRONOUSLY, own);
            end_read(ahead, buffers, own);
            next_own += own->count;
        }
        for (int i = 0; i < Max(workers, 1) && ended < started; i++) {
            Read *read = &queue[ended++ % depth];

            end_read(ahead, buffers, read);
            unpinned += read->count;
        }
        CHECK_FOR_INTERRUPTS();
    }
    pfree(queue);
}

#elif PG_VERSION_NUM >= 170000

/* Reads cannot overlap here, but neighbours share one. */
static void read_into_buffers(const ReadAhead *ahead) {
    Buffer buffers[MOST_PAGES_AHEAD];
    uint32 most_pins = io_combine_limit;
    Read read;

    LimitAdditionalPins(&most_pins);
    for (int first = 0; first < ahead->count; first += read.count) {
        start_read(ahead, buffers, first, Min(ahead->count, first + (int)most_pins), 0, &read);
        end_read(ahead, buffers, &read);
        CHECK_FOR_INTERRUPTS();
    }
}

#endif

static int compare_blocks(const void *left, const void *right) {
    BlockNumber a = ((const MissingPage *)left)->block, b = ((const MissingPage *)right)->block;

    return (a > b) - (a < b);
}

void read_ahead_finish(ReadAhead *ahead) {
    qsort(ahead->missing, ahead->count, sizeof(MissingPage), compare_blocks);
    ahead->count = (int)qunique(ahead->missing, ahead->count, sizeof(MissingPage), compare_blocks);

    /* A lone page comes sooner if its user reads it. */
    if (ahead->count < 2)
        return;
    if (!is_direct())
        advise_kernel(ahead);
#if PG_VERSION_NUM >= 170000
    else
        read_into_buffers(ahead);
#endif
}
