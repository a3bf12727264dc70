#include "base/size.h"

#include "base/status.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

__extension__ typedef unsigned __int128 wide;

enum { MAX_DIGITS = 19 };

struct size_text ebb_size_text(size_t bytes)
{
    static const char *const names[] = {"KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
    struct size_text out;

    if (bytes < KIB) {
        (void)snprintf(out.text, sizeof out.text, "%u B", (unsigned)bytes);
        return out;
    }
    unsigned scale = floor_log2(bytes) / 10;
    unsigned hundredths = (unsigned)((((wide)bytes * 200 >> (10 * scale)) + 1) / 2);
    (void)snprintf(out.text, sizeof out.text, "%u.%02u %s", hundredths / 100, hundredths % 100,
                   names[scale - 1]);
    return out;
}

static const char *skip_spaces(const char *text)
{
    while (isspace((unsigned char)*text))
        text++;
    return text;
}

bool ebb_parse_quantity(const char *text, const struct unit *units, size_t unit_count, uint64_t max,
                        uint64_t *out)
{
    uint64_t number = 0;
    uint64_t divisor = 1;
    unsigned digits = 0;
    bool in_fraction = false;

    for (text = skip_spaces(text);; text++) {
        if (*text == '.' && !in_fraction) {
            in_fraction = true;
        } else if (isdigit((unsigned char)*text) && digits++ < MAX_DIGITS) {
            number = number * 10 + (uint64_t)(*text - '0');
            divisor *= in_fraction ? 10 : 1;
        } else {
            break;
        }
    }
    text = skip_spaces(text);
    for (size_t i = 0; digits && i < unit_count; i++) {
        size_t length = strlen(units[i].name);
        if (strncasecmp(text, units[i].name, length) != 0 || *skip_spaces(text + length))
            continue;
        wide value = (wide)number * units[i].factor / divisor;
        /* A fraction of the smallest unit is a slip, such as a missing "GiB". */
        if (value > max || (units[i].factor == 1 && number % divisor))
            return false;
        *out = (uint64_t)value;
        return true;
    }
    return false;
}

ebb_status ebb_parse_size(const char *text, size_t *out)
{
    static const struct unit units[] = {
        {"", 1},
        {"B", 1},
        {"K", KIB},
        {"KiB", KIB},
        {"kB", 1000},
        {"M", MIB},
        {"MiB", MIB},
        {"MB", 1000000},
        {"G", GIB},
        {"GiB", GIB},
        {"GB", 1000000000},
        {"T", GIB << 10},
        {"TiB", GIB << 10},
        {"TB", 1000000000000},
    };
    uint64_t bytes;

    EBB_REQUIRE(text);
    EBB_REQUIRE(out);
    if (!ebb_parse_quantity(text, units, COUNT_OF(units), EBB_MAX_BYTES, &bytes))
        return ebb_fail(EBB_ERR_INVALID,
                        "\"%.64s\" is not a size: give bytes, or a number with a unit like 12GiB, "
                        "up to 64TiB",
                        text);
    *out = bytes;
    return EBB_OK;
}
