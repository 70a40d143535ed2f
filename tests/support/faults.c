/*
 * faults.c: a fault at the nth time that pgsieve reads or writes a page.
 *
 * The tests link this into a copy of the library, with the linker's --wrap on the server's own
 * functions. So the product has no hooks, and every access is a place where a fault can strike.
 */
#include "postgres.h"

#include <signal.h>
#include <sys/resource.h>
#include <sys/statvfs.h>
#include <sys/time.h>

#include "access/generic_xlog.h"
#include "access/xlog.h"
#include "access/xloginsert.h"
#include "catalog/pg_type.h"
#include "commands/vacuum.h"
#include "executor/instrument.h"
#include "fmgr.h"
#include "miscadmin.h"
#include "storage/bufmgr.h"
#include "storage/lmgr.h"
#include "storage/smgr.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/timestamp.h"

#include "storage/rewrite.h"

typedef enum Event {
    READ = 1,
    WRITE = 2,
    UPKEEP_READ = 4,
    UPKEEP_WRITE = 8,
    COST_DELAY = 16,
    READ_AHEAD = 32,
    REWRITTEN_ROW = 256
} Event;
typedef enum Action {
    PAUSE,
    KILL,
    CANCEL,
    FILL_DISK,
    LOSE_A_MINUTE
} Action;

static int counted_events;
static int countdown;
static Action action;
static bool disk_is_full;
static bool is_late;
static int page_locks;

/* A disk with so many blocks left for segments, if not negative. A quota is hidden from statvfs. */
static int64 free_blocks = -1;
static bool is_quota;

static void happen(Event event) {
    int events = event | (page_locks > 0 ? event * UPKEEP_READ : 0);

    if (!(events & counted_events) || --countdown != 0)
        return;
    if (action == KILL)
        XLogFlush(XactLastRecEnd); /* or recovery would rarely see a change that is half done */
    if (action == FILL_DISK)
        disk_is_full = true;
    else if (action == LOSE_A_MINUTE)
        is_late = true;
    else
        raise(action == PAUSE ? SIGSTOP : action == KILL ? SIGKILL : SIGINT);
}

static void limit_files(rlim_t bytes) {
    struct rlimit limit;

    getrlimit(RLIMIT_FSIZE, &limit);
    limit.rlim_cur = Min(bytes, limit.rlim_max);
    setrlimit(RLIMIT_FSIZE, &limit);
}

/* The kernel refuses each write that the call makes. WAL is spared: that would be a PANIC. */
#define ON_THE_DISK(call)                                                                          \
    if (disk_is_full) {                                                                            \
        XLogFlush(XactLastRecEnd);                                                                 \
        limit_files(0);                                                                            \
    }                                                                                              \
    PG_TRY();                                                                                      \
    call;                                                                                          \
    PG_FINALLY();                                                                                  \
    if (disk_is_full)                                                                              \
        limit_files(RLIM_INFINITY);                                                                \
    PG_END_TRY()

#define WRAPPER(type, name, ...)                                                                   \
    type __real_##name(__VA_ARGS__);                                                               \
    type __wrap_##name(__VA_ARGS__)

WRAPPER(Buffer, ReadBuffer, Relation index, BlockNumber block) {
    happen(READ);
    return __real_ReadBuffer(index, block);
}

WRAPPER(bool, ReadRecentBuffer, RelFileLocator file, ForkNumber fork, BlockNumber block,
        Buffer recent) {
    happen(READ);
    return __real_ReadRecentBuffer(file, fork, block, recent);
}

WRAPPER(Buffer, ReadBufferExtended, Relation index, ForkNumber fork, BlockNumber block,
        ReadBufferMode mode, BufferAccessStrategy strategy) {
    volatile Buffer buffer;

    happen(READ);
    ON_THE_DISK(buffer = __real_ReadBufferExtended(index, fork, block, mode, strategy));
    return buffer;
}

static int64 pages_ahead, reads_in_progress, most_in_progress;

WRAPPER(bool, smgrprefetch, SMgrRelation file, ForkNumber fork, BlockNumber block, int count) {
    pages_ahead += count;
    return __real_smgrprefetch(file, fork, block, count);
}

WRAPPER(bool, StartReadBuffers, ReadBuffersOperation *operation, Buffer *buffers, BlockNumber block,
        int *count, int flags) {
    bool must_wait = __real_StartReadBuffers(operation, buffers, block, count, flags);

    pages_ahead += *count;
    reads_in_progress += must_wait;
    most_in_progress = Max(most_in_progress, reads_in_progress);
    happen(READ_AHEAD);
    return must_wait;
}

WRAPPER(void, WaitReadBuffers, ReadBuffersOperation *operation) {
    reads_in_progress--;
    __real_WaitReadBuffers(operation);
}

WRAPPER(Buffer, ExtendBufferedRel, BufferManagerRelation index, ForkNumber fork,
        BufferAccessStrategy strategy, uint32 flags) {
    volatile Buffer buffer;

    ON_THE_DISK(buffer = __real_ExtendBufferedRel(index, fork, strategy, flags));
    return buffer;
}

WRAPPER(BlockNumber, ExtendBufferedRelBy, BufferManagerRelation index, ForkNumber fork,
        BufferAccessStrategy strategy, uint32 flags, uint32 wanted, Buffer *buffers,
        uint32 *added) {
    volatile BlockNumber first;

    if (free_blocks >= 0 && wanted > free_blocks)
        ereport(ERROR, errcode(ERRCODE_DISK_FULL), errmsg("could not extend file"));
    ON_THE_DISK(
        first = __real_ExtendBufferedRelBy(index, fork, strategy, flags, wanted, buffers, added));
    if (free_blocks >= 0)
        free_blocks -= *added;
    return first;
}

WRAPPER(int, statvfs, const char *path, struct statvfs *disk) {
    int result = __real_statvfs(path, disk);

    if (free_blocks >= 0 && !is_quota)
        disk->f_bavail = free_blocks * BLCKSZ / disk->f_frsize;
    return result;
}

WRAPPER(XLogRecPtr, GenericXLogFinish, GenericXLogState *record) {
    XLogRecPtr end = __real_GenericXLogFinish(record);

    happen(WRITE);
    return end;
}

WRAPPER(XLogRecPtr, log_newpage_buffer, Buffer buffer, bool standard) {
    XLogRecPtr end = __real_log_newpage_buffer(buffer, standard);

    happen(WRITE);
    return end;
}

WRAPPER(void, rewrite_add, Rewrite *rewrite, const NewEntry *entry) {
    happen(REWRITTEN_ROW);
    __real_rewrite_add(rewrite, entry);
}

WRAPPER(void, vacuum_delay_point, bool is_analyze) {
    if (InterruptHoldoffCount > 0)
        elog(ERROR, "vacuum would sleep with a buffer locked");
    if (VacuumCostActive && VacuumCostBalance >= vacuum_cost_limit)
        happen(COST_DELAY);
    __real_vacuum_delay_point(is_analyze);
}

WRAPPER(TimestampTz, GetCurrentTimestamp, void) {
    return __real_GetCurrentTimestamp() + (is_late ? USECS_PER_MINUTE : 0);
}

WRAPPER(void, LockPage, Relation index, BlockNumber block, LOCKMODE mode) {
    __real_LockPage(index, block, mode);
    page_locks++;
}

WRAPPER(bool, ConditionalLockPage, Relation index, BlockNumber block, LOCKMODE mode) {
    bool locked = __real_ConditionalLockPage(index, block, mode);

    page_locks += locked;
    return locked;
}

WRAPPER(void, UnlockPage, Relation index, BlockNumber block, LOCKMODE mode) {
    __real_UnlockPage(index, block, mode);
    page_locks--;
}

/* Returns how far the countdown before it had got, which is below 1 if its fault struck. */
PG_FUNCTION_INFO_V1(fault_arm);
Datum fault_arm(PG_FUNCTION_ARGS) {
    int left = countdown;

    counted_events = PG_GETARG_INT32(0);
    countdown = PG_GETARG_INT32(1);
    action = PG_GETARG_INT32(2);
    disk_is_full = is_late = false;
    page_locks = 0;
    PG_RETURN_INT32(left);
}

/* Since the last call: pages read, pages asked for ahead, and the most reads in progress at once.
 */
PG_FUNCTION_INFO_V1(fault_disk_counts);
Datum fault_disk_counts(PG_FUNCTION_ARGS) {
    static int64 read_before;
    Datum counts[] = {Int64GetDatum(pgBufferUsage.shared_blks_read - read_before),
                      Int64GetDatum(pages_ahead), Int64GetDatum(most_in_progress)};

    read_before = pgBufferUsage.shared_blks_read;
    pages_ahead = reads_in_progress = most_in_progress = 0;
    PG_RETURN_ARRAYTYPE_P(construct_array_builtin(counts, lengthof(counts), INT8OID));
}

#define TICK_MS 10

static volatile sig_atomic_t unanswered_ticks;
static volatile sig_atomic_t most_unanswered_ticks;

/* The next check for interrupts clears the flag, and finds nothing else to do. */
static void tick(int signal) {
    unanswered_ticks = InterruptPending ? unanswered_ticks + 1 : 0;
    most_unanswered_ticks = Max(most_unanswered_ticks, unanswered_ticks);
    InterruptPending = true;
}

/* The most CPU time, in seconds, for which a cancellation would have waited since the last call. */
PG_FUNCTION_INFO_V1(fault_longest_deafness);
Datum fault_longest_deafness(PG_FUNCTION_ARGS) {
    struct timeval interval = {.tv_usec = TICK_MS * 1000};
    int ticks = most_unanswered_ticks;

    most_unanswered_ticks = 0;
    sigaction(SIGPROF, &(struct sigaction){.sa_handler = tick, .sa_flags = SA_RESTART}, NULL);
    setitimer(ITIMER_PROF, &(struct itimerval){interval, interval}, NULL);
    PG_RETURN_FLOAT8((ticks + 1) * TICK_MS / 1000.0);
}

PG_FUNCTION_INFO_V1(fault_cap_memory);
Datum fault_cap_memory(PG_FUNCTION_ARGS) {
    rlim_t bytes = (rlim_t)PG_GETARG_INT64(0);

    PG_RETURN_BOOL(setrlimit(RLIMIT_DATA, &(struct rlimit){bytes, bytes}) == 0);
}

PG_FUNCTION_INFO_V1(fault_limit_segments);
Datum fault_limit_segments(PG_FUNCTION_ARGS) {
    max_segment_rows = PG_GETARG_INT32(0);
    PG_RETURN_VOID();
}

PG_FUNCTION_INFO_V1(fault_limit_disk);
Datum fault_limit_disk(PG_FUNCTION_ARGS) {
    free_blocks = PG_GETARG_INT32(0);
    is_quota = PG_GETARG_BOOL(1);
    PG_RETURN_VOID();
}
