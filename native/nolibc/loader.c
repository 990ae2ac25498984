#include "nolibc/loader.h"

#include "nolibc/sys.h"

#include <link.h>
#include <string.h>
#include <sys/auxv.h>

#define VERSYM_HIDDEN 0x8000

struct tables {
    ElfW(Sym) * symbols;
    const char *strings;
    const uint32_t *hash;
    const uint32_t *sysv_hash;
    const uint16_t *versions;
};

struct search {
    const char *name;
    void *function;
    void **original;
    bool past_ourselves;
    bool done;
};

static const ElfW(Phdr) * segment_of(const struct dl_phdr_info *library, const void *address)
{
    for (int i = 0; i < library->dlpi_phnum; i++) {
        const ElfW(Phdr) *segment = &library->dlpi_phdr[i];
        if (segment->p_type == PT_LOAD &&
            (uintptr_t)address - library->dlpi_addr - segment->p_vaddr < segment->p_memsz)
            return segment;
    }
    return NULL;
}

static bool is_ourselves(const struct dl_phdr_info *library)
{
    return segment_of(library, (const void *)is_ourselves) != NULL;
}

static struct tables tables_of(const struct dl_phdr_info *library)
{
    const ElfW(Dyn) *entry = NULL;
    for (int i = 0; i < library->dlpi_phnum; i++)
        if (library->dlpi_phdr[i].p_type == PT_DYNAMIC)
            entry = (const ElfW(Dyn) *)(library->dlpi_addr + library->dlpi_phdr[i].p_vaddr);

    struct tables tables = {0};
    for (; entry && entry->d_tag != DT_NULL; entry++) {
        /* glibc relocates these in place, except where the section is read-only, as in the vDSO. */
        uintptr_t address = entry->d_un.d_ptr;
        if (address < library->dlpi_addr)
            address += library->dlpi_addr;
        if (entry->d_tag == DT_SYMTAB)
            tables.symbols = (ElfW(Sym) *)address;
        else if (entry->d_tag == DT_STRTAB)
            tables.strings = (const char *)address;
        else if (entry->d_tag == DT_GNU_HASH)
            tables.hash = (const uint32_t *)address;
        else if (entry->d_tag == DT_HASH)
            tables.sysv_hash = (const uint32_t *)address;
        else if (entry->d_tag == DT_VERSYM)
            tables.versions = (const uint16_t *)address;
    }
    return tables;
}

static bool is_definition(const struct tables *tables, uint32_t index, const char *name)
{
    const ElfW(Sym) *symbol = &tables->symbols[index];
    return symbol->st_shndx != SHN_UNDEF &&
           !(tables->versions && (tables->versions[index] & VERSYM_HIDDEN)) &&
           strcmp(tables->strings + symbol->st_name, name) == 0;
}

/* For a library with only the older hash table, whose second word is the number of symbols. */
static ElfW(Sym) * scan_symbols(const struct tables *tables, const char *name)
{
    for (uint32_t i = 0; tables->sysv_hash && i < tables->sysv_hash[1]; i++)
        if (is_definition(tables, i, name))
            return &tables->symbols[i];
    return NULL;
}

/* The default version of a function that the library defines, through its GNU hash table. */
static ElfW(Sym) * find_function(const struct dl_phdr_info *library, const char *name)
{
    struct tables tables = tables_of(library);
    if (!tables.symbols || !tables.strings)
        return NULL;
    if (!tables.hash || tables.hash[0] == 0)
        return scan_symbols(&tables, name);

    uint32_t hash = 5381;
    for (const char *c = name; *c; c++)
        hash = hash * 33 + (uint8_t)*c;
    uint32_t bucket_count = tables.hash[0];
    uint32_t first_hashed = tables.hash[1];
    const uint32_t *buckets = tables.hash + 4 + tables.hash[2] * (sizeof(ElfW(Addr)) / 4);
    const uint32_t *chain = buckets + bucket_count;

    for (uint32_t i = buckets[hash % bucket_count]; i && i >= first_hashed; i++) {
        if (is_definition(&tables, i, name))
            return &tables.symbols[i];
        if (chain[i - first_hashed] & 1)
            break;
    }
    return NULL;
}

/* The symbol of an indirect function names a resolver, which returns the function's address. */
static void *address_of(const struct dl_phdr_info *library, const ElfW(Sym) * symbol)
{
    void *address = (void *)(library->dlpi_addr + symbol->st_value);
    if (ELF64_ST_TYPE(symbol->st_info) != STT_GNU_IFUNC)
        return address;
    return ((void *(*)(unsigned long))address)(getauxval(AT_HWCAP));
}

static int visit_for_path(struct dl_phdr_info *library, size_t size, void *path)
{
    (void)size;
    if (!is_ourselves(library))
        return 0;
    *(const char **)path = library->dlpi_name;
    return 1;
}

const char *gs_loader_own_path(void)
{
    const char *path = "";
    dl_iterate_phdr(visit_for_path, &path);
    return path;
}

static int visit_for_next(struct dl_phdr_info *library, size_t size, void *context)
{
    (void)size;
    struct search *search = context;
    const ElfW(Sym) *symbol = search->past_ourselves ? find_function(library, search->name) : NULL;
    if (symbol)
        search->function = address_of(library, symbol);
    search->past_ourselves |= is_ourselves(library);
    return symbol != NULL;
}

void *gs_loader_next(const char *name)
{
    struct search search = {.name = name};
    dl_iterate_phdr(visit_for_next, &search);
    return search.function;
}

/*
 * Patches the symbol in libc, which is the library that defines gnu_get_libc_version. On glibc 2.17
 * the symbol table shares its segment with code that other threads may be running, so the page
 * keeps its permissions while it is writable.
 */
static int visit_for_patch(struct dl_phdr_info *library, size_t size, void *context)
{
    (void)size;
    struct search *search = context;
    if (!find_function(library, "gnu_get_libc_version"))
        return 0;
    ElfW(Sym) *symbol = find_function(library, search->name);
    const ElfW(Phdr) *segment = symbol ? segment_of(library, symbol) : NULL;
    if (!segment)
        return 1;

    if (address_of(library, symbol) == search->function) { /* another thread was first */
        search->done = true;
        return 1;
    }
    GS_STORE(*search->original, address_of(library, symbol));
    int protection = PROT_READ | (segment->p_flags & PF_W ? PROT_WRITE : 0) |
                     (segment->p_flags & PF_X ? PROT_EXEC : 0);
    long page = (long)((uintptr_t)&symbol->st_value & ~(getauxval(AT_PAGESZ) - 1));
    if (gs_syscall(SYS_mprotect, page, 1, protection | PROT_WRITE, 0) == 0) {
        GS_STORE(symbol->st_value, (uintptr_t)search->function - library->dlpi_addr);
        gs_syscall(SYS_mprotect, page, 1, protection, 0);
        search->done = true;
    }
    return 1;
}

/* dl_iterate_phdr holds the loader's lock, so two threads cannot undo each other's mprotect. */
bool gs_loader_patch_libc(const char *name, void *function, void **original)
{
    struct search search = {.name = name, .function = function, .original = original};
    dl_iterate_phdr(visit_for_patch, &search);
    return search.done;
}
