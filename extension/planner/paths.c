/*
 * paths.c: walking and copying paths of any kind, which PostgreSQL has no functions for.
 */
#include "planner/switch.h"

typedef struct PathLayout {
    NodeTag tag;
    size_t size;
    size_t inputs[2]; /* the offsets of its Path fields, or 0 */
    size_t list;      /* the offset of its List of paths, or 0 */
} PathLayout;

#define SCAN(type) {T_##type, sizeof(type)}
#define ABOVE(type, field)                                                                         \
    {                                                                                              \
        T_##type, sizeof(type), {                                                                  \
            offsetof(type, field)                                                                  \
        }                                                                                          \
    }
#define ABOVE_LIST(type, field) {T_##type, sizeof(type), {0}, offsetof(type, field)}
#define JOIN(type)                                                                                 \
    {                                                                                              \
        T_##type, sizeof(type), {                                                                  \
            offsetof(JoinPath, outerjoinpath), offsetof(JoinPath, innerjoinpath)                   \
        }                                                                                          \
    }

static const PathLayout layouts[] = {
    SCAN(Path),
    SCAN(IndexPath),
    ABOVE(ProjectionPath, subpath),
    ABOVE(LimitPath, subpath),
    ABOVE(SortPath, subpath),
    SCAN(BitmapHeapPath),
    SCAN(TidPath),
    SCAN(TidRangePath),
    JOIN(NestPath),
    JOIN(HashPath),
    JOIN(MergePath),
    ABOVE_LIST(AppendPath, subpaths),
    ABOVE_LIST(MergeAppendPath, subpaths),
    ABOVE_LIST(CustomPath, custom_paths),
    ABOVE(IncrementalSortPath, spath.subpath),
    ABOVE(MaterialPath, subpath),
    ABOVE(MemoizePath, subpath),
    ABOVE(GatherPath, subpath),
    ABOVE(GatherMergePath, subpath),
    ABOVE(LockRowsPath, subpath),
    ABOVE(ProjectSetPath, subpath),
    ABOVE(UpperUniquePath, subpath),
    ABOVE(WindowAggPath, subpath),
};

/* Another extension's CustomPath may be the head of a larger struct. */
static const PathLayout *layout_of_path(const Path *path) {
    if (IsA(path, CustomPath) && !is_our_custom_path((const CustomPath *)path))
        return NULL;
    for (size_t i = 0; i < lengthof(layouts); i++)
        if (layouts[i].tag == nodeTag(path))
            return &layouts[i];
    return NULL;
}

/* The places that hold the path's inputs, each a PathLink *. NIL for a scan, or a kind not listed.
 */
List *path_inputs(Path *path) {
    const PathLayout *layout = layout_of_path(path);
    List *places = NIL;
    ListCell *cell;

    if (layout == NULL)
        return NIL;
    for (int i = 0; i < 2 && layout->inputs[i] != 0; i++)
        places = lappend(places, (char *)path + layout->inputs[i]);
    foreach (cell, layout->list != 0 ? *(List **)((char *)path + layout->list) : NIL)
        places = lappend(places, &lfirst(cell));
    return places;
}

Path *first_input(Path *path) {
    return *(PathLink *)linitial(path_inputs(path));
}

bool is_listed_kind(const Path *path) {
    return layout_of_path(path) != NULL;
}

/* A copy whose inputs may be replaced, or NULL for a kind that is not listed. */
Path *copy_path(const Path *path) {
    const PathLayout *layout = layout_of_path(path);
    char *copy = layout ? memcpy(palloc(layout->size), path, layout->size) : NULL;

    if (layout != NULL && layout->list != 0)
        *(List **)(copy + layout->list) = list_copy(*(List **)(copy + layout->list));
    return (Path *)copy;
}

/* The table's RestrictInfos that the index does not apply. */
List *filters_of(const IndexPath *scan) {
    List *filters = NIL;

    foreach_ptr (RestrictInfo, qual, scan->indexinfo->indrestrictinfo)
        if (!qual->pseudoconstant && !is_index_clause(scan, qual))
            filters = lappend(filters, qual);
    return filters;
}

bool is_prefilter(const Path *path) {
    return IsA(path, CustomPath) && ((const CustomPath *)path)->methods == &prefilter_path_methods;
}
