/* Criterion assertions that show what came back. */
#ifndef EBB_TESTS_EXPECT_H
#define EBB_TESTS_EXPECT_H

#include "support/rig.h"

#include <criterion/criterion.h>
#include <string.h>

#define assert_ok(call) assert_fails(call, EBB_OK, "")

/* The message must contain `words`. */
#define assert_fails(call, expected, words)                                                        \
    check_status(call, expected, words, #call, __FILE__, __LINE__)

/* For driver calls. It goes on, so that one run shows every difference. */
#define expect_result(call, expected) check_result(call, expected, #call, __FILE__, __LINE__)

#define assert_size(actual, relation, bound)                                                       \
    do {                                                                                           \
        size_t left_side = (actual);                                                               \
        size_t right_side = (bound);                                                               \
        cr_assert(left_side relation right_side, "%s %s %s: %zu (%s) against %zu (%s)", #actual,   \
                  #relation, #bound, left_side, ebb_size_text(left_side).text, right_side,         \
                  ebb_size_text(right_side).text);                                                 \
    } while (0)

static inline void check_status(ebb_status status, ebb_status expected, const char *words,
                                const char *call, const char *file, int line)
{
    if (status != expected || !strstr(ebb_last_error(), words))
        cr_assert_fail("%s:%d: %s gave %s, expected %s \"%s\"; last error: %s", file, line, call,
                       ebb_status_name(status), ebb_status_name(expected), words, ebb_last_error());
}

static inline void check_result(cu_result result, cu_result expected, const char *call,
                                const char *file, int line)
{
    if (result != expected)
        cr_expect_fail("%s:%d: %s gave %d, expected %d", file, line, call, result, expected);
}

#endif
