#include "replay/lines.h"

#include "base/size.h"

#include <string.h>

enum { SIGNATURE_BYTES = 6 };

static bool raw_starts_with(const struct lines *lines, const char *prefix)
{
    return lines->raw_count >= strlen(prefix) && memcmp(lines->raw, prefix, strlen(prefix)) == 0;
}

static void drop_raw(struct lines *lines, size_t count)
{
    lines->raw_count -= count;
    memmove(lines->raw, lines->raw + count, lines->raw_count);
}

static ebb_status detect_encoding(struct lines *lines)
{
    static const struct {
        const char *signature;
        const char *what;
    } not_text[] = {
        {"\x1f\x8b", "compressed with gzip: pipe it through `gzip -dc`"},
        {"\xfd\x37zXZ", "compressed with xz: pipe it through `xz -dc`"},
        {"\x28\xb5\x2f\xfd", "compressed with zstd: pipe it through `zstd -dc`"},
        {"BZh9", "compressed with bzip2: pipe it through `bzip2 -dc`"},
        {"PK\3\4", "a zip archive or a workbook: save it as CSV"},
        {"\x80", "a pickle: `ebballoc report` reads PyTorch's snapshots"},
    };
    static const struct {
        const char *mark;
        enum encoding encoding;
    } marks[] = {
        {"\xef\xbb\xbf", ENCODING_UTF8},
        {"\xff\xfe", ENCODING_UTF16_LE},
        {"\xfe\xff", ENCODING_UTF16_BE},
        {"", ENCODING_UTF8},
    };

    for (size_t i = 0; i < COUNT_OF(not_text); i++)
        if (raw_starts_with(lines, not_text[i].signature))
            return fail_on_line(1, "this is not CSV, but %s", not_text[i].what);
    size_t i = 0;
    while (!raw_starts_with(lines, marks[i].mark))
        i++;
    lines->encoding = marks[i].encoding;
    drop_raw(lines, strlen(marks[i].mark));
    return EBB_OK;
}

static void put_code_point(struct lines *lines, uint32_t code)
{
    static const unsigned char lead[] = {0, 0xc0, 0xe0, 0xf0};
    unsigned tail = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);

    lines->decoded[lines->count++] = (char)(lead[tail] | code >> (6 * tail));
    while (tail--)
        lines->decoded[lines->count++] = (char)(0x80 | (code >> (6 * tail) & 0x3f));
}

static void decode_utf16(struct lines *lines)
{
    size_t high_byte = lines->encoding == ENCODING_UTF16_LE;
    size_t whole = round_down(lines->raw_count, 2);

    for (size_t i = 0; i < whole; i += 2) {
        uint32_t unit = (uint32_t)lines->raw[i + high_byte] << 8 | lines->raw[i + !high_byte];
        uint32_t high = lines->high_surrogate;

        lines->high_surrogate = (unit & 0xfc00) == 0xd800 ? unit : 0;
        if (high && (unit & 0xfc00) == 0xdc00)
            put_code_point(lines, 0x10000 + ((high & 0x3ff) << 10 | (unit & 0x3ff)));
        else if (!lines->high_surrogate)
            put_code_point(lines, unit);
    }
    drop_raw(lines, whole);
}

static ebb_status read_raw(struct lines *lines)
{
    size_t got = 0;

    EBB_TRY(lines->source.read(lines->source.context, lines->raw + lines->raw_count,
                               sizeof lines->raw - lines->raw_count, &got));
    lines->source_ended = got == 0;
    lines->raw_count += got;
    lines->total_bytes += got;
    if (lines->total_bytes > MAX_TRACE_BYTES)
        return fail_on_line(lines->number + 1, "the trace is longer than the limit of %s",
                            ebb_size_text(MAX_TRACE_BYTES).text);
    return EBB_OK;
}

/* Leaves `count` at 0 only at the end of the source. */
static ebb_status refill(struct lines *lines)
{
    lines->at = lines->count = 0;
    while (lines->count == 0 && !lines->source_ended) {
        EBB_TRY(read_raw(lines));
        if (lines->encoding == ENCODING_UNKNOWN) {
            if (lines->raw_count < SIGNATURE_BYTES && !lines->source_ended)
                continue;
            EBB_TRY(detect_encoding(lines));
        }
        if (lines->encoding == ENCODING_UTF8) {
            memcpy(lines->decoded, lines->raw, lines->raw_count);
            lines->count = lines->raw_count;
            lines->raw_count = 0;
        } else {
            decode_utf16(lines);
        }
    }
    return EBB_OK;
}

static ebb_status add_text(struct lines *lines, const char *text, size_t length)
{
    if (length > MAX_LINE_BYTES - lines->length)
        return fail_on_line(lines->number + 1, "the row is longer than the limit of %d bytes",
                            MAX_LINE_BYTES);
    if (memchr(text, 0, length))
        return fail_on_line(lines->number + 1, "a zero byte: this is not a text file");
    memcpy(lines->text + lines->length, text, length);
    lines->length += length;
    return EBB_OK;
}

ebb_status ebb_lines_next(struct lines *lines, bool append, bool *found)
{
    if (append)
        EBB_TRY(add_text(lines, "\n", 1));
    else
        lines->length = 0;

    size_t length_before = lines->length;
    lines->terminated = false;
    while (!lines->terminated) {
        if (lines->at == lines->count)
            EBB_TRY(refill(lines));
        if (lines->count == 0)
            break;
        if (lines->after_cr && lines->decoded[lines->at] == '\n')
            lines->at++;

        size_t end = lines->at;
        while (end < lines->count && lines->decoded[end] != '\n' && lines->decoded[end] != '\r')
            end++;
        EBB_TRY(add_text(lines, lines->decoded + lines->at, end - lines->at));
        lines->terminated = end < lines->count;
        lines->after_cr = lines->terminated && lines->decoded[end] == '\r';
        lines->at = end + lines->terminated;
    }
    lines->text[lines->length] = '\0';
    *found = lines->terminated || lines->length > length_before;
    lines->number += *found;
    return EBB_OK;
}
