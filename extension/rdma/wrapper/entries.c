/*
 * entries.c: splitting chunks by owner.
 *
 * An owner gets an entry once, however many of its buckets it belongs in. Each shard is served by
 * its own layout, so a change of layout that stopped half way loses nothing.
 */
#include "rdma/wrapper/entries.h"

#include "catalog/pg_type.h"
#include "lib/stringinfo.h"

/* Sets a bit for each shard that owns a bucket of the entry. */
static void find_owners(const Placement *placement, const Chunk *chunk, uint64 *owners) {
    for (uint32 i = 0; i < chunk->header.count; i++) {
        const uint64 *code = chunk->entries + (size_t)i * entry_words(placement);

        owners[i] = 0;
        for (uint32 table = 0; table < placement->layout.table_count; table++)
            owners[i] |= UINT64CONST(1) << place_code(placement, table, code).shard;
    }
}

static void append_share(StringInfo message, const Chunk *chunk, const uint64 *owners, uint32 shard,
                         size_t words) {
    ChunkHeader header = {chunk->header.writer, chunk->header.home, 0,
                          chunk->header.home == shard ? chunk->header.written : 0};
    uint64 *end;

    enlargeStringInfo(message,
                      (int)(sizeof(header) + sizeof(uint64) * words * chunk->header.count));
    end = (uint64 *)(message->data + message->len + sizeof(header));
    for (uint32 i = 0; i < chunk->header.count; i++)
        if (owners[i] >> shard & 1)
            memcpy(end + words * header.count++, chunk->entries + words * i,
                   words * sizeof(uint64));
    if (header.count > 0 || header.written > 0) {
        memcpy(message->data + message->len, &header, sizeof(header));
        message->len += (int)(sizeof(header) + sizeof(uint64) * words * header.count);
    }
}

bool deal_entries(const Roster *roster, Link *const *links, const char *function,
                  const Chunk *chunks, int count) {
    int shards = roster->fleet->shard_count;
    const char *sql = psprintf("SELECT %s(%s, $1, $2)", function, roster->literal);
    StringInfoData messages[MAX_SHARDS];
    Call calls[MAX_SHARDS];
    bool accepted = true;

    for (int shard = 0; shard < shards; shard++)
        initStringInfo(&messages[shard]);
    for (int i = 0; i < count; i++) {
        uint64 *owners = palloc(chunks[i].header.count * sizeof(uint64));

        for (int shard = 0; shard < shards; shard++) {
            const Placement *placement = roster->placements[shard];

            if (shard == 0 || placement->id != roster->placements[shard - 1]->id)
                find_owners(placement, &chunks[i], owners);
            append_share(&messages[shard], &chunks[i], owners, shard, entry_words(placement));
        }
        pfree(owners);
    }

    /* A shard with no share is asked too: under a newer layout it might have one. */
    for (int shard = 0; shard < shards; shard++) {
        calls[shard] = (Call){links[shard], sql, .prepare = true};
        add_text(&calls[shard].arguments, INT8OID,
                 psprintf(INT64_FORMAT, (int64)roster->placements[shard]->id));
        add_binary(&calls[shard].arguments, BYTEAOID, messages[shard].data, messages[shard].len);
    }
    run_calls(calls, shards);
    for (int shard = 0; shard < shards; shard++) {
        accepted &= reply_truth(calls[shard].reply, 0);
        pfree(messages[shard].data);
    }
    return accepted;
}
