/* Runs the C examples of docs/elastic.md. */
#include "tools.h"

#define check RIG_OK

CONTENTS_SUITE(manual);

static void launch(void *ptr, size_t bytes, cu_stream stream)
{
    rig_fill(stream, ptr, bytes, 1);
}

Test(manual, the_examples_run)
{
    cu_stream stream = stream_a;

#include "elastic_examples.inc"

    assert_size(stats().live_bytes, ==, 32 * MIB);
}
