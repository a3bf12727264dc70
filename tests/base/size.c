#include "support/expect.h"

Test(size, reads_bytes_and_units)
{
    static const struct {
        const char *text;
        size_t bytes;
    } cases[] = {
        {"0", 0},
        {"4096", 4096},
        {" 7 B ", 7},
        {"12GiB", 12 * GIB},
        {"12gib", 12 * GIB},
        {"1.5 GB", 1500000000},
        {".5M", MIB / 2},
        {"3.", 3},
        {"2k", 2048},
        {"2kB", 2000},
        {"64TiB", EBB_MAX_BYTES},
    };

    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        size_t bytes;
        assert_ok(ebb_parse_size(cases[i].text, &bytes));
        cr_expect_eq(bytes, cases[i].bytes, "%s gave %zu", cases[i].text, bytes);
    }
}

Test(size, refuses_what_is_no_size_and_leaves_the_result_alone)
{
    static const char *const cases[] = {
        "",
        " ",
        ".",
        "GiB",
        "-1",
        "+1",
        "1.5",
        "1..5G",
        "1,5G",
        "1e9",
        "0x10",
        "1 GiB x",
        "1 2",
        "65TiB",
        "70368744177665",
        "18446744073709551616",
        "9999999999999999999TB",
        "nan",
    };
    size_t bytes = 17;

    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_fails(ebb_parse_size(cases[i], &bytes), EBB_ERR_INVALID, cases[i]);
    assert_fails(ebb_parse_size(NULL, &bytes), EBB_ERR_INVALID, "text");
    assert_fails(ebb_parse_size("1", NULL), EBB_ERR_INVALID, "out");
    cr_assert_eq(bytes, 17);
}

Test(size, is_written_with_two_decimals)
{
    static const struct {
        size_t bytes;
        const char *text;
    } cases[] = {{0, "0 B"},         {1023, "1023 B"},
                 {KIB, "1.00 KiB"},  {GIB + GIB / 2, "1.50 GiB"},
                 {1030, "1.01 KiB"}, {SIZE_MAX, "16.00 EiB"}};

    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct size_text written = ebb_size_text(cases[i].bytes);
        cr_expect_str_eq(written.text, cases[i].text);
    }
}

Test(size, rounds_to_any_unit)
{
    assert_size(round_up(7, 6), ==, 12);
    assert_size(round_up(12, 6), ==, 12);
    assert_size(round_down(11, 6), ==, 6);
    assert_size(align_up(257, 256), ==, 512);
    assert_size(floor_log2(UINT64_MAX), ==, 63);
    cr_assert(is_power_of_two(1) && !is_power_of_two(0) && !is_power_of_two(6));
}
