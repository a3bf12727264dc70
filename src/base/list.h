/* An intrusive, circular, doubly linked list. */
#ifndef EBB_BASE_LIST_H
#define EBB_BASE_LIST_H

#include <stdbool.h>
#include <stddef.h>

struct list {
    struct list *prev;
    struct list *next;
};

#define LIST_ITEM(node, type, member) ((type *)(void *)((char *)(node)-offsetof(type, member)))

/* The body may remove `item`, and no other. */
#define LIST_EACH(type, item, head, member)                                                        \
    for (type *item = list_item_or_null((head)->next, head, offsetof(type, member)),               \
              *item##_next = NULL;                                                                 \
         item &&                                                                                   \
         (item##_next = list_item_or_null(item->member.next, head, offsetof(type, member)), true); \
         item = item##_next)

static inline void *list_item_or_null(struct list *node, const struct list *head, size_t offset)
{
    return node == head ? NULL : (char *)node - offset;
}

static inline void list_init(struct list *head)
{
    head->prev = head->next = head;
}

static inline bool list_is_empty(const struct list *head)
{
    return head->next == head;
}

static inline void list_append(struct list *head, struct list *node)
{
    *node = (struct list){.prev = head->prev, .next = head};
    head->prev->next = node;
    head->prev = node;
}

static inline void list_remove(struct list *node)
{
    node->prev->next = node->next;
    node->next->prev = node->prev;
}

/* Empties `from` onto the end of `to`. */
static inline void list_move_all(struct list *to, struct list *from)
{
    if (list_is_empty(from))
        return;
    from->next->prev = to->prev;
    to->prev->next = from->next;
    from->prev->next = to;
    to->prev = from->prev;
    list_init(from);
}

#endif
