#include "hooks/imports.h"

#include "base/size.h"
#include "base/status.h"

#include <dlfcn.h>
#include <errno.h>
#include <link.h>
#include <pthread.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#if defined(__x86_64__)
enum { ADDRESS_SLOT = R_X86_64_GLOB_DAT, CALL_SLOT = R_X86_64_JUMP_SLOT };
#elif defined(__aarch64__)
enum { ADDRESS_SLOT = R_AARCH64_GLOB_DAT, CALL_SLOT = R_AARCH64_JUMP_SLOT };
#else
enum { ADDRESS_SLOT = -1, CALL_SLOT = -1 }; /* no slot matches, so the call is refused */
#endif

struct image {
    const struct link_map *map;
    uintptr_t page_bytes;
    uintptr_t sealed_begin; /* the pages that the loader made read-only after relocating them */
    uintptr_t sealed_end;
};

static int find_sealed_pages(struct dl_phdr_info *info, size_t info_bytes, void *context)
{
    struct image *image = context;

    (void)info_bytes;
    if (info->dlpi_addr != image->map->l_addr || strcmp(info->dlpi_name, image->map->l_name) != 0)
        return 0;
    for (size_t i = 0; i < info->dlpi_phnum; i++) {
        const Elf64_Phdr *segment = &info->dlpi_phdr[i];
        uintptr_t begin = info->dlpi_addr + segment->p_vaddr;

        if (segment->p_type == PT_GNU_RELRO) {
            image->sealed_begin = round_down(begin, image->page_bytes);
            image->sealed_end = round_down(begin + segment->p_memsz, image->page_bytes);
        }
    }
    return 1;
}

static uintptr_t dynamic_value(const struct image *image, Elf64_Sxword tag)
{
    for (const Elf64_Dyn *entry = image->map->l_ld; entry->d_tag != DT_NULL; entry++)
        if (entry->d_tag == tag)
            return entry->d_un.d_val;
    return 0;
}

static const void *dynamic_table(const struct image *image, Elf64_Sxword tag)
{
    uintptr_t address = dynamic_value(image, tag);

    /* The loader leaves these as offsets where the dynamic section is read-only. */
    if (address && address < image->map->l_addr)
        address += image->map->l_addr;
    return (const void *)address;
}

static ebb_status write_slot(const struct image *image, uintptr_t slot, ebb_any_fn value)
{
    bool sealed = slot >= image->sealed_begin && slot < image->sealed_end;
    void *page = (void *)round_down(slot, image->page_bytes);

    if (sealed && mprotect(page, image->page_bytes, PROT_READ | PROT_WRITE) != 0)
        return ebb_fail(EBB_ERR_UNSUPPORTED, "cannot write to the imports of %s: %s",
                        image->map->l_name, strerror(errno));
    __atomic_store_n((ebb_any_fn *)slot, value, __ATOMIC_RELEASE);
    if (sealed && mprotect(page, image->page_bytes, PROT_READ) != 0)
        return ebb_fail(EBB_ERR_UNSUPPORTED, "cannot protect the imports of %s again: %s",
                        image->map->l_name, strerror(errno));
    return EBB_OK;
}

static ebb_status replace_slots(const struct image *image, const char *symbol, ebb_any_fn value)
{
    static const Elf64_Sxword tables[][2] = {{DT_RELA, DT_RELASZ}, {DT_JMPREL, DT_PLTRELSZ}};
    const Elf64_Sym *symbols = dynamic_table(image, DT_SYMTAB);
    const char *names = dynamic_table(image, DT_STRTAB);
    bool found = false;

    for (size_t t = 0; symbols && names && t < COUNT_OF(tables); t++) {
        const Elf64_Rela *relocations = dynamic_table(image, tables[t][0]);
        size_t count = relocations ? dynamic_value(image, tables[t][1]) / sizeof(Elf64_Rela) : 0;

        for (size_t i = 0; i < count; i++) {
            int type = (int)ELF64_R_TYPE(relocations[i].r_info);

            if ((type != ADDRESS_SLOT && type != CALL_SLOT) ||
                strcmp(names + symbols[ELF64_R_SYM(relocations[i].r_info)].st_name, symbol) != 0)
                continue;
            EBB_TRY(write_slot(image, image->map->l_addr + relocations[i].r_offset, value));
            found = true;
        }
    }
    if (!found)
        return ebb_fail(EBB_ERR_UNSUPPORTED, "%s does not import %s", image->map->l_name, symbol);
    return EBB_OK;
}

ebb_status ebb_replace_import(void *library, const char *symbol, ebb_any_fn replacement)
{
    /* Or one thread could seal a page while another writes to it. */
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    struct link_map *map;

    if (dlinfo(library, RTLD_DI_LINKMAP, &map) != 0)
        return ebb_fail(EBB_ERR_INVALID, "dlinfo: %s", dlerror());
    struct image image = {.map = map, .page_bytes = (uintptr_t)sysconf(_SC_PAGESIZE)};
    dl_iterate_phdr(find_sealed_pages, &image);

    pthread_mutex_lock(&lock);
    ebb_status status = replace_slots(&image, symbol, replacement);
    pthread_mutex_unlock(&lock);
    return status;
}
