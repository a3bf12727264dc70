#include "base/list.h"
#include "support/expect.h"

struct digit {
    size_t value;
    struct list link;
};

static size_t as_number(struct list *digits)
{
    size_t number = 0;

    LIST_EACH(struct digit, digit, digits, link)
        number = number * 10 + digit->value;
    return number;
}

Test(list, keeps_order_through_removals_and_moves)
{
    struct digit digits[6];
    struct list first;
    struct list second;

    list_init(&first);
    list_init(&second);
    for (size_t i = 0; i < COUNT_OF(digits); i++) {
        digits[i].value = i + 1;
        list_append(i < 4 ? &first : &second, &digits[i].link);
    }
    LIST_EACH(struct digit, digit, &first, link)
        if (digit->value % 3 == 1)
            list_remove(&digit->link);
    assert_size(as_number(&first), ==, 23);
    list_move_all(&first, &second);
    list_move_all(&first, &second);
    assert_size(as_number(&first), ==, 2356);
    cr_assert(list_is_empty(&second));
}
