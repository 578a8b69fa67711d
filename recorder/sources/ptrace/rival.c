#include "recorder/sources/ptrace/rival.h"

#include "agent/memory.h"
#include "base/parking.h"
#include "dso/elf/symtab.h"

static bool symtab_has(const struct symtab *table, const char *name)
{
	struct elf_symbol symbol = {};

	if (!table->count ||
	    !memmem(table->strings.at, table->strings.left, name, strlen(name) + 1))
		return false;
	for (; symtab_read(table, &symbol); symbol.index++)
		if (streq(symbol.name, name) && (symbol.entry.st_shndx != SHN_UNDEF ||
						 GELF_ST_BIND(symbol.entry.st_info) != STB_WEAK))
			return true;
	return false;
}

/* LeakSanitizer makes the call without the help of libc. */
static bool uses_ptrace(const struct object *object)
{
	const char *name = path_base(object->record.path);
	AUTO_CLOSE int fd = parked_open(object->file.fd);
	struct elf_file file;
	struct error ignored;
	struct symtab table;
	bool is_used;

	if (fd < 0 || starts_with(name, "libc.so") || starts_with(name, "libc-") ||
	    starts_with(name, "ld-musl") || streq(name, AGENT_LIBRARY) ||
	    !elf_file_open(&file, fd, &ignored))
		return false;
	table = symtab_dynamic(&file);
	if (table.count <= 1)
		table = symtab_static(&file);
	is_used = symtab_has(&table, "ptrace") || symtab_has(&table, "__lsan_do_leak_check");
	elf_file_close(&file);
	return is_used;
}

/* Without memory, an object is only looked at again. */
const struct object *ptrace_find_rival(const struct process *process, struct map *verdicts)
{
	vec_each (region, &process->regions) {
		uint32_t id = region->object->record.id;
		uintptr_t verdict = map_get(verdicts, id, 0) ?: 1U + uses_ptrace(region->object);

		map_put(verdicts, id, 0, verdict);
		if (verdict > 1)
			return region->object;
	}
	return NULL;
}
