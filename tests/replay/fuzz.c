/*
 * Feeds the reader damaged traces. Usage: fuzz [ROUNDS [SEED]]
 * With -DWITH_LIBFUZZER and clang's -fsanitize=fuzzer, libFuzzer picks the inputs instead.
 */
#include "process/process.h"
#include "replay/trace.h"
#include "text_source.h"

#include <stdio.h>
#include <stdlib.h>

#define CHECK(condition)                                                                           \
    do {                                                                                           \
        if (!(condition)) {                                                                        \
            (void)fprintf(stderr, "line %d: %s\n", __LINE__, #condition);                          \
            abort();                                                                               \
        }                                                                                          \
    } while (0)

struct outcome {
    ebb_status status;
    uint64_t events;
    uint64_t digest;
};

static struct outcome read_all(const char *bytes, size_t length, size_t piece)
{
    struct text_source text = {bytes, length, piece};
    struct outcome out = {0};
    struct trace_event before = {0};
    struct trace_event event;
    struct trace_reader *reader;

    CHECK(ebb_trace_open(source_of(&text), &reader) == EBB_OK);
    while ((out.status = ebb_trace_next(reader, &event)) == EBB_OK && event.action != TRACE_END) {
        CHECK(event.line > before.line && event.time_ns >= before.time_ns);
        CHECK(event.action == TRACE_FAILURE || event.bytes <= EBB_MAX_BYTES);
        CHECK(event.device >= 0 && event.device < EBB_MAX_DEVICES);
        CHECK(ebb_trace_owner(reader, event.owner));
        out.digest = out.digest * 31 + event.line + event.pointer + event.bytes + event.time_ns;
        out.events++;
        before = event;
    }
    ebb_trace_close(reader);
    if (out.status != EBB_OK) {
        CHECK(out.status == EBB_ERR_INVALID && strncmp(ebb_last_error(), "line ", 5) == 0);
        for (const char *at = ebb_last_error(); *at; at++)
            CHECK(*at >= ' ' && *at <= '~');
    }
    return out;
}

/* Also checks that it makes no difference how the bytes arrive. */
static struct outcome check_input(const char *bytes, size_t length)
{
    struct outcome whole = read_all(bytes, length, 0);
    struct outcome pieces = read_all(bytes, length, 1 + length % 7);

    CHECK(whole.status == pieces.status && whole.digest == pieces.digest);
    return whole;
}

#ifdef WITH_LIBFUZZER

int LLVMFuzzerTestOneInput(const char *bytes, size_t length);

int LLVMFuzzerTestOneInput(const char *bytes, size_t length)
{
    check_input(bytes, length);
    return 0;
}

#else

struct buffer {
    size_t length;
    char bytes[1 << 18];
};

static uint64_t random_state;

static size_t below(size_t end)
{
    random_state = random_state * 6364136223846793005U + 1442695040888963407U;
    return (random_state >> 33) % end;
}

static void insert(struct buffer *buffer, size_t at, const char *text, size_t times)
{
    size_t length = strlen(text);

    times = min_size(times, (sizeof buffer->bytes / 2 - 1 - buffer->length) / length);
    memmove(buffer->bytes + at + length * times, buffer->bytes + at, buffer->length - at);
    for (size_t i = 0; i < length * times; i++)
        buffer->bytes[at + i] = text[i % length];
    buffer->length += length * times;
}

static void damage(struct buffer *buffer)
{
    static const char *const tokens[] = {
        ",", ";",  "\t",    "\"",  "\"\"",     "\r",           "\n",    "\r\n", " ",    ":", ".",
        "0", "0x", "99999", "000", "\xc2\xa0", "\xe2\x80\xaf", "(nil)", "Size", "free", "#", "'",
    };
    size_t at = below(buffer->length + 1);
    size_t rest = buffer->length - at;
    size_t cut = below(8) ? min_size(rest, below(12)) : rest;

    switch (below(4)) {
    case 0:
        buffer->bytes[at] = (char)below(256);
        break;
    case 1:
        memmove(buffer->bytes + at, buffer->bytes + at + cut, rest - cut);
        buffer->length -= cut;
        break;
    default:
        insert(buffer, at, tokens[below(COUNT_OF(tokens))], below(16) ? 1 : 1U << below(17));
    }
}

static void widen_to_utf16(struct buffer *buffer)
{
    for (size_t i = buffer->length; i-- > 0;) {
        char c = buffer->bytes[i];
        buffer->bytes[2 * i + 2] = c;
        buffer->bytes[2 * i + 3] = (char)(c & 0x80 ? 0xd6 + below(12) : 0);
    }
    buffer->bytes[0] = (char)0xff;
    buffer->bytes[1] = (char)0xfe;
    buffer->length = 2 * buffer->length + 1 + (below(8) != 0);
}

int main(int count, char **words)
{
    static const char *const seeds[] = {
        HEADER "7,23:59:59.999,allocate,0x7f00,4096,0x0\n8,00:00:01:000002,free,0x7f00,4096,0x2\n"
               "8,00:00:02.5,allocate failure,(nil),99999999999999,0\n",
        OUR_HEADER "1,00:00:00.000001,allocate,0x10,8,0x0,1,\"'=a,\"\"b\",8388608,0,any,1\n"
                   "1,00:00:00.000002,free,0x10,8,0x0,1,torch,8388608,0,stream,1\n",
        "\xef\xbb\xbftitle\r\nSIZE;note;action;pointer\r\n1.048.576;\"a\r\nb\";Free;FF\r\n;;;\r\n",
    };
    static struct buffer buffer;
    uint64_t rounds = count > 1 ? strtoull(words[1], NULL, 10) : 10000;
    uint64_t accepted = 0;

    random_state = count > 2 ? strtoull(words[2], NULL, 10) : 1;
    for (uint64_t round = 0; round < rounds; round++) {
        buffer.length = 0;
        insert(&buffer, 0, seeds[below(COUNT_OF(seeds))], 1);
        for (size_t times = 1 + below(4); times > 0; times--)
            damage(&buffer);
        if (below(8) == 0)
            widen_to_utf16(&buffer);

        struct outcome outcome = check_input(buffer.bytes, buffer.length);
        accepted += outcome.status == EBB_OK && outcome.events > 0;
    }
    printf("%llu inputs, %llu accepted\n", (unsigned long long)rounds,
           (unsigned long long)accepted);
    /* Otherwise the damage is too heavy or too light to find anything. */
    CHECK(accepted > rounds / 20 && accepted < rounds - rounds / 20);
    return 0;
}

#endif
