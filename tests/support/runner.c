/* Makes Criterion's processes get along with LeakSanitizer and with coverage counts. */
#include <criterion/criterion.h>
#include <criterion/hooks.h>

static int is_runner;

ReportHook(PRE_ALL)(struct criterion_test_set *tests)
{
    (void)tests;
    is_runner = 1;
}

/* The runner leaks a little for tests with a timeout. Each test has a process of its own. */
int __lsan_is_turned_off(void);
int __lsan_is_turned_off(void)
{
    return is_runner;
}

#ifdef WITH_COVERAGE
void __gcov_dump(void);
_Noreturn void __real__exit(int status);
_Noreturn void __wrap__exit(int status);

/* What a test's child processes ran counts too. */
void __wrap__exit(int status)
{
    __gcov_dump();
    __real__exit(status);
}
#endif
