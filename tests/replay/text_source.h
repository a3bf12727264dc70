/* A byte source on memory, which hands out a few bytes at a time if told to. */
#ifndef EBB_TESTS_TEXT_SOURCE_H
#define EBB_TESTS_TEXT_SOURCE_H

#include "base/size.h"
#include "replay/lines.h"

#include <string.h>

struct text_source {
    const char *bytes;
    size_t length;
    size_t piece; /* 0 means all that is asked for */
};

static inline ebb_status read_text(void *context, void *buffer, size_t capacity, size_t *got)
{
    struct text_source *text = context;

    *got = min_size(min_size(capacity, text->length), text->piece ? text->piece : SIZE_MAX);
    memcpy(buffer, text->bytes, *got);
    text->bytes += *got;
    text->length -= *got;
    return EBB_OK;
}

static inline struct byte_source source_of(struct text_source *text)
{
    return (struct byte_source){.read = read_text, .context = text};
}

#define HEADER "Thread,Time,Action,Pointer,Size,Stream\n"
#define OUR_HEADER "Thread,Time,Action,Pointer,Size,Stream,Device,Owner,Held,Scope,Order,Version\n"

#endif
