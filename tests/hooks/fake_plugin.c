/* Finds functions as XLA's plugin does. */
#include <dlfcn.h>
#include <stddef.h>

void *find_by_call(void *library, const char *name);
void *find_by_address(void *library, const char *name);
void *find_anywhere(void *unused, const char *name);

/* Makes the driver a dependency, which RTLD_DEFAULT then searches for this library alone. */
int cuDriverGetVersion(void);
int (*const needs_driver)(void) = cuDriverGetVersion;

/* The results pass through here so that no call becomes a jump, which would hide its caller. */
static void *volatile found;

void *find_by_call(void *library, const char *name)
{
    found = dlsym(library, name);
    return found;
}

void *find_by_address(void *library, const char *name)
{
    void *(*volatile function)(void *, const char *) = dlsym;

    found = function(library, name);
    return found;
}

void *find_anywhere(void *unused, const char *name)
{
    (void)unused;
    found = dlsym(RTLD_DEFAULT, name);
    return found;
}
