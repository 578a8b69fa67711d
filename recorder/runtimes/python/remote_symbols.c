/*
 * Dynamic symbols are looked up in the program's memory. That takes a few reads and no file, so it
 * is cheap for programs without Python, and works for a library that was deleted or replaced.
 */
#include "recorder/runtimes/python/remote_symbols.h"

#include <sys/mman.h>

#include "dso/elf/symtab.h"
#include "recorder/process/mapped_file.h"
#include "recorder/process/proc.h"

/* No build of CPython has less code. */
#define LEAST_CODE (512 * KIB)

struct search {
	struct remote_symbols *symbols;
	uint64_t header, header_inode; /* of the last mapping that begins a file */
	bool is_past_program;
};

static uint64_t find_dynamic(struct dynamic_object *object, const char *name)
{
	return object->hash ? object->symbols.find(&object->symbols, name) : 0;
}

static uint64_t find_symbol(struct symbol_finder *finder, const char *name)
{
	struct remote_symbols *symbols = (struct remote_symbols *)finder;

	vec_each (symbol, &symbols->statics)
		if (streq(symbol->name, name))
			return symbol->address;
	/* A program that embeds Python may have copies of its variables, and then those count. */
	return find_dynamic(&symbols->program, name) ?: find_dynamic(&symbols->holder, name);
}

static bool defines_runtime(const struct symtab *table)
{
	symtab_each (symbol, table)
		if (streq(symbol.name, PYTHON_SYMBOL))
			return true;
	return false;
}

static bool read_statics(struct remote_symbols *symbols, const struct mapping *mapping)
{
	/* Most programs map the same few large files, which need not be opened for each. */
	static __thread uint64_t lacking[61];
	uint64_t key = (mapping->inode ^ mapping->device << 32) * 0x9e3779b97f4a7c15 +
		       (mapping->range.end - mapping->range.start) + elf_gnu_hash(mapping->name);
	uint64_t *known = &lacking[key % ARRAY_SIZE(lacking)];
	AUTO(mapped_elf_close) struct mapped_elf found = MAPPED_ELF_INIT;
	struct symtab table;

	if (*known == key || !mapping_open_file(mapping, &found) || !found.elf.elf)
		return false;
	table = symbols->holder.hash ? symtab_static(&found.elf) : symtab_fullest(&found.elf);
	if (!defines_runtime(&table)) {
		*known = key;
		return false;
	}
	symtab_each (symbol, &table) {
		struct static_symbol kept = { .address = symbols->holder.base +
							 symbol.entry.st_value };

		if (starts_with(symbol.name + (*symbol.name == '_'), "Py") &&
		    (kept.name = strdup(symbol.name)) && !vec_push(&symbols->statics, kept))
			free(kept.name);
	}
	return true;
}

static bool pass_over(void *context, const struct mapping *mapping)
{
	struct search *search = context;
	struct remote_symbols *symbols = search->symbols;

	if (!mapping->offset && mapping->inode) {
		search->header = mapping->range.start;
		search->header_inode = mapping->inode;
	}
	if (!(mapping->protection & PROT_EXEC) || !mapping->inode ||
	    mapping->inode != search->header_inode)
		return true;
	if (!search->is_past_program)
		dynamic_open_image(symbols->memory, search->header, &symbols->program);
	search->is_past_program = true;
	if (mapping->range.end - mapping->range.start < LEAST_CODE ||
	    map_get(&symbols->passed_over, mapping->range.start, mapping->inode) ||
	    !dynamic_open_image(symbols->memory, search->header, &symbols->holder))
		return true;
	if (find_dynamic(&symbols->holder, PYTHON_SYMBOL) || read_statics(symbols, mapping))
		return false;
	/* Without its tables, it may be that the dynamic linker has not yet mapped all of it. */
	if (symbols->holder.table)
		map_put(&symbols->passed_over, mapping->range.start, mapping->inode, 1);
	return true;
}

bool remote_symbols_search(struct remote_symbols *symbols, uint32_t pid, uint32_t tid)
{
	symbols->finder.find = find_symbol;
	return !proc_each_mapping(pid, tid, PROT_READ, pass_over,
				  &(struct search){ .symbols = symbols });
}

void remote_symbols_free(struct remote_symbols *symbols)
{
	vec_each (symbol, &symbols->statics)
		free(symbol->name);
	vec_free(&symbols->statics);
	map_free(&symbols->passed_over);
}
