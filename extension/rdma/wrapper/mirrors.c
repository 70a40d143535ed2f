/*
 * mirrors.c: leases, and the session's cache of each mirror. See mirror_format.h for why it is
 * safe.
 */
#include "rdma/wrapper/mirrors.h"

#include "utils/memutils.h"
#include "varatt.h"

#include "core/host.h"
#include "core/mih_schedule.h"
#include "rdma/lease_row.h"
#include "rdma/wrapper/waiting.h"

#define PAGE_BYTES (PAGE_BUCKETS * sizeof(Slot))
#define MOST_CACHED_PAGES 32768
#define MOST_BYTES_PER_TRIP (8 << 20)
#define PROBES_AHEAD 12

/* A mirror may be replaced as we connect, so a failure or two is no proof of a fault. */
#define MOST_FAILURES 3
#define MOST_LEASES 16

#define TCP_REMOTENESS 12.0F
#define VERBS_REMOTENESS 3.0F

typedef struct Cache {
    MemoryContext memory;
    uint64 epoch;
    uint64 layout_id;
    int64 lease_until;
    uint32 page_count;
    bool is_filled; /* the rest is valid */
    uint64 changes; /* that it reflects, at the least */
    uint64 *bitmap;
    Slot **pages;
    uint32 cached_pages;
} Cache;

typedef struct Mirrors {
    int count;
    Peer peers[MAX_SHARDS];
    Cache caches[MAX_SHARDS];
    int64 refused_until;
    MemoryContextCallback release;
} Mirrors;

/* One call of look_up_buckets. */
typedef struct Errand {
    Lookups *lookups;
    Mirrors *mirrors;
    int failures[MAX_SHARDS];
    int leases;
    int64 first_repeat;
} Errand;

/* Stands in a cache for a page that is being read. */
static Slot page_on_its_way;

static void close_peers(void *argument) {
    Mirrors *mirrors = argument;

    for (int shard = 0; shard < mirrors->count; shard++)
        peer_close(&mirrors->peers[shard]);
}

static Mirrors *mirrors_of(Roster *roster) {
    if (roster->mirrors == NULL) {
        MemoryContext memory = roster->fleet->memory;
        Mirrors *mirrors = MemoryContextAllocZero(memory, sizeof(Mirrors));

        fabric_load();
        mirrors->count = roster->fleet->shard_count;
        for (int shard = 0; shard < mirrors->count; shard++)
            mirrors->caches[shard].memory =
                AllocSetContextCreate(memory, "pgsieve mirror cache", ALLOCSET_DEFAULT_SIZES);
        mirrors->release = (MemoryContextCallback){close_peers, mirrors};
        MemoryContextRegisterResetCallback(memory, &mirrors->release);
        roster->mirrors = mirrors;
    }
    return roster->mirrors;
}

float remoteness(const Roster *roster) {
    bool on_verbs = wanted_provider != PROVIDER_TCP;

    for (int shard = 0; roster->mirrors != NULL && shard < roster->mirrors->count; shard++)
        on_verbs &= roster->mirrors->peers[shard].provider == PROVIDER_VERBS;
    if (on_verbs && roster->mirrors == NULL) {
        fabric_load();
        on_verbs = fabric_has(PROVIDER_VERBS);
    }
    return on_verbs ? VERBS_REMOTENESS : TCP_REMOTENESS;
}

static const Link *link_of(const Errand *errand, uint32 shard) {
    return errand->lookups->roster->fleet->links[shard];
}

/* Raises an error for a peer that froze or keeps failing. Any other gets a new lease. */
static void judge_failures(Errand *errand) {
    for (int shard = 0; shard < errand->mirrors->count; shard++) {
        Peer *peer = &errand->mirrors->peers[shard];
        const char *reason = peer->failure;
        bool timed_out = peer->timed_out;

        peer->failure = NULL;
        peer->timed_out = false;
        if (reason != NULL && (timed_out || ++errand->failures[shard] >= MOST_FAILURES))
            raise_unreachable(link_of(errand, shard),
                              psprintf("could not read its memory by %s: %s%s",
                                       provider_name(peer->provider), reason,
                                       timed_out ? psprintf(" within %d ms", timeout_ms) : ""));
    }
}

/* A write tears a read only for an instant. Beyond the timeout, the memory is damaged. */
static void note_torn_read(Errand *errand, uint32 shard) {
    errand->lookups->work->repeated_reads++;
    if (errand->first_repeat == 0)
        errand->first_repeat = clock_ms();
    if (clock_ms() - errand->first_repeat > timeout_ms)
        ereport(ERROR, errcode(ERRCODE_DATA_CORRUPTED),
                errmsg("the mirror on shard %u (%s) keeps failing its checksum", shard + 1,
                       link_of(errand, shard)->address),
                errhint("Rebuild it with pgsieve_vacuum_shards."));
}

static void read_from_peers(Errand *errand, Read *reads, size_t count) {
    peers_read(errand->mirrors->peers, errand->mirrors->count, reads, count,
               &errand->lookups->work->traffic);
}

/* Returns false if the shard offers no mirror under our layout. */
static bool accept_lease(Errand *errand, const Call *call, int64 asked_at) {
    const Reply *lease = call->reply;
    const char *address = PQhostaddr(call->link->connection);
    Cache *cache = &errand->mirrors->caches[call->link->number - 1];
    const Placement *placement = errand->lookups->placement;
    Ticket ticket = {0};
    bytea *bytes;

    if (!PQgetisnull(lease->rows, 0, REFUSAL) && wanted_route == ROUTE_BUCKETS)
        ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
                errmsg("shard %d (%s): %s", call->link->number, call->link->address,
                       reply_text(lease, 0, REFUSAL)));
    if (PQgetisnull(lease->rows, 0, TICKET)) {
        errand->mirrors->refused_until = errand->lookups->roster->valid_until;
        return false;
    }
    if ((uint64)reply_number(lease, 0, LAYOUT_ID) != placement->id) {
        errand->lookups->roster->valid_until = 0;
        return false;
    }

    bytes = reply_bytes(lease, TICKET);
    memcpy(&ticket, VARDATA(bytes), Min(VARSIZE(bytes) - VARHDRSZ, sizeof(ticket)));
    cache->is_filled &= cache->epoch == ticket.epoch;
    cache->epoch = ticket.epoch;
    cache->layout_id = placement->id;
    cache->page_count = pages_per_shard(placement);
    cache->lease_until = asked_at + reply_number(lease, 0, MILLISECONDS) * 9 / 10;

    /* The address that we reached the shard by is right even through a forwarded port. */
    peer_connect(&errand->mirrors->peers[call->link->number - 1],
                 strcmp(reply_text(lease, 0, PROVIDER), "verbs") == 0 ? PROVIDER_VERBS
                                                                      : PROVIDER_TCP,
                 address && *address ? address : reply_text(lease, 0, ADDRESS),
                 (int)reply_number(lease, 0, PORT), &ticket);
    return true;
}

static bool has_lease(const Errand *errand, int shard, int64 now) {
    const Peer *peer = &errand->mirrors->peers[shard];
    const Cache *cache = &errand->mirrors->caches[shard];

    return peer->connected && now < cache->lease_until &&
           cache->layout_id == errand->lookups->placement->id &&
           (wanted_provider == PROVIDER_AUTO || wanted_provider == (int)peer->provider);
}

static bool renew_leases(Errand *errand) {
    Roster *roster = errand->lookups->roster;
    int64 now = clock_ms();
    Call calls[MAX_SHARDS];
    bool granted = true;
    int count = 0;

    for (int shard = 0; shard < errand->mirrors->count; shard++)
        if (!has_lease(errand, shard, now)) {
            bool lacks_verbs = wanted_provider == PROVIDER_AUTO && !fabric_has(PROVIDER_VERBS);

            peer_close(&errand->mirrors->peers[shard]);
            calls[count++] =
                (Call){fleet_link(roster->fleet, shard, FOR_READING),
                       psprintf("SELECT * FROM pgsieve_shard_lease(%s, '%s')", roster->literal,
                                provider_name(lacks_verbs ? PROVIDER_TCP : wanted_provider))};
        }
    if (count == 0)
        return true;
    if (++errand->leases > MOST_LEASES)
        return false;
    run_calls(calls, count);
    errand->lookups->work->sql_round_trips += 2; /* with the fabric's own handshake */
    for (int i = 0; i < count && granted; i++)
        granted = accept_lease(errand, &calls[i], now);
    peers_await_connections(errand->mirrors->peers, errand->mirrors->count);
    return granted;
}

static void forget_page(Cache *cache, uint32 page) {
    if (cache->pages[page] != NULL) {
        pfree(cache->pages[page]);
        cache->pages[page] = NULL;
        cache->cached_pages--;
    }
}

static void fill_cache(Cache *cache, const Read *bitmap) {
    cache->is_filled = false;
    MemoryContextReset(cache->memory);
    cache->cached_pages = 0;
    cache->pages = MemoryContextAllocZero(cache->memory, cache->page_count * sizeof(Slot *));
    cache->bitmap =
        memcpy(MemoryContextAlloc(cache->memory, bitmap->bytes), bitmap->data, bitmap->bytes);
    cache->is_filled = true;
}

static void apply_changes(Cache *cache, const Read *ring) {
    for (uint64 i = 0; i < ring->bytes / sizeof(Change) && cache->is_filled; i++) {
        Change change = ((const Change *)ring->data)[i];

        /* If the writer has lapped us meanwhile, the bitmap must be read whole. */
        cache->is_filled = change.check == change_check(cache->changes++, change.bucket) &&
                           change.bucket / PAGE_BUCKETS < cache->page_count;
        if (cache->is_filled) {
            cache->bitmap[change.bucket / 64] |= UINT64CONST(1) << change.bucket % 64;
            forget_page(cache, change.bucket / PAGE_BUCKETS);
        }
    }
}

/* Appends the reads that bring a cache up to `changes`, and returns their number. */
static int plan_update(Cache *cache, uint32 shard, uint64 changes, Read *reads) {
    MirrorParts parts = mirror_parts(cache->page_count);
    uint64 behind = changes - cache->changes, first = cache->changes % RING_CHANGES;
    uint64 before_wrap = Min(behind, RING_CHANGES - first);

    if (!cache->is_filled || behind > RING_CHANGES / 2) {
        cache->is_filled = false;
        cache->changes = changes;
        reads[0] = (Read){shard, true, parts.bitmap, cache->page_count * sizeof(uint64)};
        return 1;
    }
    reads[0] =
        (Read){shard, false, parts.ring + first * sizeof(Change), before_wrap * sizeof(Change)};
    reads[1] = (Read){shard, false, parts.ring, (behind - before_wrap) * sizeof(Change)};
    return (behind > 0) + (behind > before_wrap);
}

/* Brings the `stale` caches up to date, as far as it can, and unmarks those. */
static void update_caches(Errand *errand, bool *stale) {
    Mirrors *mirrors = errand->mirrors;
    Read headers[MAX_SHARDS], updates[2 * MAX_SHARDS];
    int header_count = 0, update_count = 0;

    for (int shard = 0; shard < mirrors->count; shard++)
        if (stale[shard] && mirrors->peers[shard].connected)
            headers[header_count++] = (Read){shard, 0, 0, sizeof(MirrorHeader)};
    read_from_peers(errand, headers, header_count);

    for (int i = 0; i < header_count; i++) {
        const MirrorHeader *header = (const MirrorHeader *)headers[i].data;
        uint32 shard = headers[i].peer;

        if (header == NULL)
            continue;
        if (header->check != header_check(header) ||
            header->epoch != mirrors->caches[shard].epoch) {
            note_torn_read(errand, shard);
        } else if (header->retired) {
            peer_close(&mirrors->peers[shard]);
        } else {
            stale[shard] = false;
            update_count += plan_update(&mirrors->caches[shard], shard, header->changes,
                                        updates + update_count);
        }
    }
    read_from_peers(errand, updates, update_count);

    for (int i = 0; i < update_count; i++) {
        Cache *cache = &mirrors->caches[updates[i].peer];

        if (updates[i].data == NULL)
            stale[updates[i].peer] = true;
        else
            (updates[i].tag ? fill_cache : apply_changes)(cache, &updates[i]);
    }
}

/* Leaves every mirror leased, and its cache no older than the statement. */
static bool make_ready(Errand *errand) {
    Mirrors *mirrors = errand->mirrors;
    bool stale[MAX_SHARDS] = {0};

    for (int shard = 0; shard < mirrors->count; shard++) {
        stale[shard] = !errand->lookups->is_current;
        if (mirrors->caches[shard].cached_pages > MOST_CACHED_PAGES / (uint32)mirrors->count)
            mirrors->caches[shard].is_filled = false;
    }
    for (;;) {
        bool is_ready = true;

        judge_failures(errand);
        if (!renew_leases(errand))
            return false;
        for (int shard = 0; shard < mirrors->count; shard++) {
            stale[shard] |= !mirrors->caches[shard].is_filled;
            is_ready &= !stale[shard] && mirrors->peers[shard].connected;
            errand->lookups->work->providers |= 1U << mirrors->peers[shard].provider;
        }
        if (is_ready)
            return errand->lookups->is_current = true;
        update_caches(errand, stale);
    }
}

static void take_page(Errand *errand, const Read *read, uint32 page) {
    Cache *cache = &errand->mirrors->caches[read->peer];
    const Slot *slots = (const Slot *)read->data;

    for (uint32 i = 0; i < PAGE_BUCKETS; i++)
        if (slots[i].check != slot_check(&slots[i], page * PAGE_BUCKETS + i)) {
            note_torn_read(errand, read->peer);
            return;
        }
    cache->pages[page] = memcpy(MemoryContextAlloc(cache->memory, PAGE_BYTES), slots, PAGE_BYTES);
    cache->cached_pages++;
}

/* A probe that is not done yet. */
typedef struct Pending {
    const Probe *probe; /* NULL once it is */
    BucketPlace place;
    bool awaits_page;
} Pending;

static const Slot *slot_of(const Errand *errand, BucketPlace place) {
    const Slot *page = errand->mirrors->caches[place.shard].pages[place.bucket / PAGE_BUCKETS];

    return page == NULL || page == &page_on_its_way ? NULL : &page[place.bucket % PAGE_BUCKETS];
}

static Slot **page_of(const Errand *errand, BucketPlace place) {
    return &errand->mirrors->caches[place.shard].pages[place.bucket / PAGE_BUCKETS];
}

/* Lists the next read of as many probes as fit one round trip. `*count` becomes how many did. */
static size_t plan_reads(Errand *errand, Pending *pending, size_t *count, Read *reads) {
    Lookups *lookups = errand->lookups;
    MirrorParts parts = mirror_parts(pages_per_shard(lookups->placement));
    uint64 entry_bytes = entry_words(lookups->placement) * sizeof(uint64), bytes = 0;
    size_t most = lookups_per_trip > 0 ? (size_t)lookups_per_trip : SIZE_MAX, planned = 0, i;

    for (i = 0; i < *count && planned < most && bytes < MOST_BYTES_PER_TRIP; i++) {
        BucketPlace place = pending[i].place;
        const Cache *cache = &errand->mirrors->caches[place.shard];
        const Slot *slot;

        if (i + PROBES_AHEAD < *count)
            __builtin_prefetch(slot_of(errand, pending[i + PROBES_AHEAD].place));
        if (!(cache->bitmap[place.bucket / 64] >> place.bucket % 64 & 1)) {
            lookups->work->skipped_lookups++;
            pending[i].probe = NULL;
            continue;
        }
        slot = slot_of(errand, place);
        pending[i].awaits_page = slot == NULL;
        if (slot != NULL && slot->count == 0) {
            lookups->work->empty_lookups++;
            pending[i].probe = NULL;
        } else if (slot != NULL) {
            reads[planned] = (Read){place.shard, i, parts.entries + slot->first * entry_bytes,
                                    slot->count * entry_bytes};
            bytes += reads[planned++].bytes;
        } else if (*page_of(errand, place) == NULL) {
            *page_of(errand, place) = &page_on_its_way;
            reads[planned++] = (Read){
                place.shard, i, parts.slots + place.bucket / PAGE_BUCKETS * PAGE_BYTES, PAGE_BYTES};
        }
    }
    for (size_t read = 0; read < planned; read++)
        if (pending[reads[read].tag].awaits_page)
            *page_of(errand, pending[reads[read].tag].place) = NULL;
    lookups->budget_ns -= BUCKET_NS * (float)planned + ENTRY_WORD_NS * (float)bytes / 8;
    *count = i;
    return planned;
}

static void take_bucket(Errand *errand, const Read *read, Pending *pending) {
    const Slot *slot = slot_of(errand, pending->place);

    if (check_entries(0, read->data, read->bytes) != slot->entries_check) {
        note_torn_read(errand, read->peer);
        return;
    }
    errand->lookups->visit(errand->lookups->context, pending->probe, (const uint64 *)read->data,
                           slot->count);
    pending->probe = NULL;
}

bool look_up_buckets(Lookups *lookups, const Probe *probes, size_t count) {
    Errand errand = {lookups, mirrors_of(lookups->roster)};
    Pending *all = host_alloc(count * sizeof(Pending)), *pending = all;
    Read *reads = host_alloc(count * sizeof(Read));

    for (size_t i = 0; i < count; i++)
        pending[i] =
            (Pending){&probes[i], place_bucket(lookups->placement, probes[i].table, probes[i].key)};
    while (count > 0 &&
           (wanted_route == ROUTE_BUCKETS || clock_ms() >= errand.mirrors->refused_until) &&
           make_ready(&errand)) {
        size_t covered = count, planned = plan_reads(&errand, pending, &covered, reads);
        size_t kept = covered;

        if (lookups->budget_ns < 0)
            break;
        read_from_peers(&errand, reads, planned);
        for (size_t i = 0; i < planned; i++) {
            Pending *owner = &pending[reads[i].tag];

            if (reads[i].data != NULL && owner->awaits_page)
                take_page(&errand, &reads[i], owner->place.bucket / PAGE_BUCKETS);
            else if (reads[i].data != NULL)
                take_bucket(&errand, &reads[i], owner);
        }
        for (size_t i = covered; i-- > 0;)
            if (pending[i].probe != NULL)
                pending[--kept] = pending[i];
        pending += kept;
        count -= kept;
        lookups->work->lookups += (int64)kept;
    }
    pfree(reads);
    pfree(all);
    return count == 0;
}
