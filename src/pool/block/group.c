/*
 * A scope with EBB_SCOPE_PER_STREAM is a *group*. It has no addresses itself. Its *members* are
 * scopes with its id, one for each stream and one more for a stream's untagged requests. The list
 * only grows while the group is open, so requests read it without the lock.
 */
#include "pool/block/region.h"

#include <string.h>

static bool serves(const ebb_scope *member, const ebb_request *args)
{
    return member->stream == args->stream &&
           member->is_untagged == ((args->flags & EBB_ALLOC_UNTAGGED) != 0);
}

static ebb_scope *find_member(const ebb_scope *group, const ebb_request *args)
{
    EACH_MEMBER(member, group)
        if (serves(member, args))
            return member;
    return NULL;
}

/* These two need `lock`. */
static ebb_scope *member_around(const ebb_scope *group, const void *address)
{
    const struct extent *extent = ebb_index_extent(&group->pool->heap.index, (uintptr_t)address);

    return extent && extent->space->scope->id == group->id ? extent->space->scope : NULL;
}

static ebb_status add_member(ebb_scope *group, const ebb_request *args, const char *tag_in_force,
                             ebb_scope **out)
{
    bool is_untagged = args->flags & EBB_ALLOC_UNTAGGED;
    const char *tag = group->awaits_tag ? tag_in_force : group->tag;
    ebb_scope *member;

    EBB_TRY(ebb_scope_new(group->pool, group->flags & ~(uint64_t)EBB_SCOPE_PER_STREAM,
                          is_untagged ? "" : tag, &member));
    if (group->awaits_tag && !is_untagged) {
        memcpy(group->tag, member->tag, sizeof group->tag);
        group->awaits_tag = false;
        group->asleep = member->asleep;
        group->dormant = member->dormant;
    }
    member->id = group->id;
    member->keep_backed = group->keep_backed;
    member->stream = args->stream;
    member->is_untagged = is_untagged;
    member->next_member = group->next_member;
    group->next_member = *out = member;
    return EBB_OK;
}

ebb_status ebb_group_member(ebb_scope *group, const ebb_request *args, ebb_scope **out)
{
    ebb_pool *pool = group->pool;
    ebb_status status = EBB_OK;
    ebb_scope *usual;

    if (!args->address && (*out = find_member(group, args)))
        return EBB_OK;
    EBB_TRY(pool_default_scope(pool, &usual));
    pool_lock(pool);
    if (!(*out = member_around(group, args->address)) && !(*out = find_member(group, args)))
        status = add_member(group, args, usual->tag, out);
    pool_unlock(pool);
    return status;
}

size_t ebb_scope_member_count(const ebb_scope *scope)
{
    size_t count = 0;

    if (!scope)
        return 0;
    EACH_MEMBER(member, scope)
        count++;
    return count;
}
