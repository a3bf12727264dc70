#include "replay/cells.h"

#include "base/clock.h"

#include <string.h>

#define NO_BREAK_SPACE "\xc2\xa0"
#define NARROW_SPACE "\xe2\x80\xaf"
#define MAX_SECONDS ((uint64_t)1 << 33)

static bool is_digit(char c)
{
    return c >= '0' && c <= '9';
}

static size_t space_length(const char *text)
{
    if (*text == ' ' || *text == '\t')
        return 1;
    return text[0] == NO_BREAK_SPACE[0] && text[1] == NO_BREAK_SPACE[1] ? 2 : 0;
}

/* Copies from after an opening quote. Returns the end of the closing one, or NULL. */
static const char *copy_quoted(const char *from, char **to)
{
    for (; *from; *(*to)++ = *from++)
        if (*from == '"' && *++from != '"')
            return from;
    return NULL;
}

static char *trim(char *start, char *end)
{
    *end = '\0';
    while (space_length(start))
        start += space_length(start);
    while (end > start) {
        if (space_length(end - 1) == 1)
            end -= 1;
        else if (end - start >= 2 && space_length(end - 2) == 2)
            end -= 2;
        else
            break;
        *end = '\0';
    }
    return start;
}

bool ebb_cells_split(struct cells *cells, const char *row, char delimiter)
{
    char *to = cells->storage;

    cells->count = cells->filled = 0;
    do {
        char *start = to;

        while (*row == ' ')
            row++;
        if (*row == '"')
            row = copy_quoted(row + 1, &to);
        if (!row)
            return false;
        while (*row && *row != delimiter)
            *to++ = *row++;
        start = trim(start, to++);
        if (cells->count < MAX_CELLS)
            cells->cell[cells->count] = start;
        cells->count++;
        if (*start)
            cells->filled = cells->count;
    } while (*row++);
    return true;
}

const char *ebb_cell_hex(const char *text, uint64_t *out)
{
    static const char *const wrong = "is not a hexadecimal number of up to 64 bits";

    *out = 0;
    if (*text == '(') /* how glibc prints a null pointer */
        return strcmp(text, "(nil)") == 0 ? NULL : wrong;
    if (text[0] == '0' && (text[1] | 0x20) == 'x')
        text += 2;
    do {
        int letter = *text | 0x20;
        if (*out >> 60 || !(is_digit(*text) || (letter >= 'a' && letter <= 'f')))
            return wrong;
        *out = *out << 4 | (uint64_t)(is_digit(*text) ? *text - '0' : letter - 'a' + 10);
    } while (*++text);
    return NULL;
}

/* Appends the digits at `*text` to `*value`, which saturates. Returns how many there were. */
static size_t take_digits(const char **text, uint64_t *value)
{
    size_t count = 0;

    for (; is_digit(**text); ++*text, count++)
        if (__builtin_mul_overflow(*value, 10, value) ||
            __builtin_add_overflow(*value, **text - '0', value))
            *value = UINT64_MAX;
    return count;
}

static size_t group_mark_length(const char *text)
{
    if (*text == ',' || *text == '.' || *text == '\'')
        return 1;
    return strncmp(text, NARROW_SPACE, 3) == 0 ? 3 : space_length(text);
}

static bool take_groups(const char **text, uint64_t *value)
{
    const char *mark = *text;
    size_t length = group_mark_length(mark);

    while (length && strncmp(*text, mark, length) == 0) {
        *text += length;
        if (take_digits(text, value) != 3)
            return false;
    }
    return true;
}

static bool is_zero_fraction(const char *text)
{
    return (*text == '.' || *text == ',') && text[1] && !text[1 + strspn(text + 1, "0")];
}

const char *ebb_cell_count(const char *text, char delimiter, uint64_t *out)
{
    static const char *const wrong = "is not a whole number from 0 up";
    char first = *text;

    *out = 0;
    size_t digits = take_digits(&text, out);
    if (!digits)
        return wrong;
    if (!*text)
        return NULL;
    if (strpbrk(text, "eE") && !text[strspn(text, "0123456789.,eE+")])
        return "has an exponent, and so may have lost digits: save the column as whole numbers";

    const char *rest = text;
    uint64_t grouped = *out;
    bool has_groups = digits <= 3 && first != '0' && take_groups(&rest, &grouped) &&
                      (!*rest || is_zero_fraction(rest));
    if (!has_groups)
        return is_zero_fraction(text) ? NULL : wrong;
    /* Where commas part the cells, they are no decimal marks. */
    if (is_zero_fraction(text) && !(*text == ',' && delimiter == ','))
        return "could have decimals or thousands: save the column without separators";
    *out = grouped;
    return NULL;
}

static const char *take_fraction(const char *text, uint64_t *ns)
{
    for (uint64_t unit = SECOND / 10; is_digit(*text); text++, unit /= 10)
        *ns += unit * (uint64_t)(*text - '0');
    return text;
}

/* pandas puts a date before a time of day that it has parsed. */
static const char *skip_date(const char *text)
{
    for (const char *form = "0000-00-00", *at = text;; form++, at++) {
        if (!*form)
            return *at == ' ' || *at == 'T' ? at + 1 : text;
        if (*form == '0' ? !is_digit(*at) : *at != *form)
            return text;
    }
}

const char *ebb_cell_time(const char *text, uint64_t *out_ns, uint64_t *period_ns)
{
    static const char *const wrong = "is not a time like 13:05:59.123456, nor a number of seconds";
    static const uint64_t periods[] = {0, SECOND * 3600, SECOND * 3600 * 24};
    uint64_t seconds = 0;
    size_t colons = 0;

    for (text = skip_date(text);; colons++, text++) {
        uint64_t part = 0;
        if (!take_digits(&text, &part) || part > (colons ? 60 : MAX_SECONDS))
            return wrong;
        seconds = seconds * 60 + part;
        if (*text != ':' || colons == 2)
            break;
    }
    if (seconds > MAX_SECONDS)
        return wrong;
    *out_ns = seconds * SECOND;
    *period_ns = periods[colons];
    /* Some releases of RMM put a colon before the microseconds. */
    if ((*text == '.' || *text == ',' || *text == ':') && is_digit(text[1]))
        text = take_fraction(text + 1, out_ns);
    return *text ? wrong : NULL;
}
