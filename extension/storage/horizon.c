/*
 * horizon.c: telling the snapshots that may be reading an index from all the others.
 *
 * An old snapshot needs old rows, but a view that it opens later finds them on the newest pages. So
 * only an open view holds pages back. It shows itself by a RowShareLock on the index: one step
 * above the lock that any query on the table keeps to its transaction's end, and as cheap to take.
 */
#include "storage/horizon.h"

#include "storage/proc.h"
#include "storage/procarray.h"
#include "utils/resowner.h"

typedef struct Hold {
    MemoryContextCallback on_reset;
    LOCKTAG lock;
    VirtualTransactionId transaction;
} Hold;

static int own_holds;

static LOCKTAG lock_on(Relation index) {
    LOCKTAG lock;

    SET_LOCKTAG_RELATION(lock, index->rd_lockInfo.lockRelId.dbId, RelationGetRelid(index));
    return lock;
}

static bool is_running(const PGPROC *process, VirtualTransactionId transaction) {
    VirtualTransactionId running;

    GET_VXID_FROM_PGPROC(running, *process);
    return VirtualTransactionIdEquals(running, transaction);
}

/* After an error the memory outlasts the transaction, which took the lock with it. */
static void end_hold(void *argument) {
    const Hold *hold = argument;
    ResourceOwner owner = CurrentResourceOwner;

    own_holds--;
    if (!is_running(MyProc, hold->transaction))
        return;
    CurrentResourceOwner = TopTransactionResourceOwner;
    LockRelease(&hold->lock, RowShareLock, false);
    CurrentResourceOwner = owner;
}

/* The lock is the whole transaction's, since a cursor may outlast a subtransaction. */
void horizon_hold(Relation index) {
    Hold *hold = palloc(sizeof(Hold));
    ResourceOwner owner = CurrentResourceOwner;

    *hold = (Hold){{.func = end_hold, .arg = hold}, lock_on(index)};
    GET_VXID_FROM_PGPROC(hold->transaction, *MyProc);
    CurrentResourceOwner = TopTransactionResourceOwner;
    LockAcquire(&hold->lock, RowShareLock, false, false);
    CurrentResourceOwner = owner;
    MemoryContextRegisterResetCallback(CurrentMemoryContext, &hold->on_reset);
    own_holds++;
}

static TransactionId older(TransactionId oldest, TransactionId other) {
    return TransactionIdIsNormal(other) && TransactionIdPrecedes(other, oldest) ? other : oldest;
}

static bool may_have_view(const PGPROC *process, const VirtualTransactionId *holders, int count) {
    if (process == MyProc)
        return own_holds > 0;
    if (process->statusFlags & PROC_AFFECTS_ALL_HORIZONS) /* it speaks for a standby */
        return true;
    for (int i = 0; i < count && !(process->statusFlags & PROC_IN_VACUUM); i++)
        if (is_running(process, holders[i]))
            return true;
    return false;
}

FullTransactionId horizon_of_views(Relation index) {
    LOCKTAG lock = lock_on(index);
    FullTransactionId beyond = ReadNextFullTransactionId();
    TransactionId oldest, of_slots;
    int count;
    /* This lists writers too, whose lock is stronger still. */
    VirtualTransactionId *holders = GetLockConflicts(&lock, ExclusiveLock, &count);

    FullTransactionIdAdvance(&beyond);
    ProcArrayGetReplicationSlotXmin(&of_slots, NULL);
    oldest = older(XidFromFullTransactionId(beyond), of_slots);

    LWLockAcquire(ProcArrayLock, LW_SHARED);
    for (uint32 i = 0; i < ProcGlobal->allProcCount; i++) {
        const PGPROC *process = &ProcGlobal->allProcs[i];

        if (process->pid != 0 && may_have_view(process, holders, count))
            oldest = older(older(oldest, process->xmin), process->xid);
    }
    LWLockRelease(ProcArrayLock);
    pfree(holders);
    return FullTransactionIdFromU64(U64FromFullTransactionId(beyond) -
                                    (uint32)(XidFromFullTransactionId(beyond) - oldest));
}

bool index_is_idle(Relation index) {
    LOCKTAG lock = lock_on(index);
    int count;

    pfree(GetLockConflicts(&lock, AccessExclusiveLock, &count));
    return count == 0;
}
