#include "probe/scan.h"

#include "base/io.h"
#include "dso/elf/symtab.h"
#include "dso/symbolize/demangle.h"

#define NT_STAPSDT 3
#define SDT_OWNER "stapsdt"

static uint64_t take_address(const struct elf_file *file, struct cursor *in)
{
	size_t size = elf_word_size(file);
	uint64_t value = cursor_little_endian(in, size);

	return file->header.e_ident[EI_DATA] == ELFDATA2MSB ?
		       __builtin_bswap64(value) >> (64 - 8 * size) :
		       value;
}

/* Tools that move a file's sections leave its notes alone; .stapsdt.base tells how far. */
static bool parse_note(const struct elf_file *file, struct cursor in, uint64_t base,
		       struct probe_site *site)
{
	uint64_t address = take_address(file, &in), noted_base = take_address(file, &in);
	uint64_t semaphore = take_address(file, &in),
		 moved = base && noted_base ? base - noted_base : 0;

	site->provider = cursor_c_string(&in);
	site->name = cursor_c_string(&in);
	site->arguments = cursor_c_string(&in);
	site->address = address + moved;
	site->semaphore = semaphore ? elf_offsets_at(file, semaphore + moved).start : 0;
	/* The note of code that the linker dropped has the address 0. */
	return !in.overran && address && loads_offset(file->loads, site->address, &site->offset) &&
	       (!semaphore || site->semaphore);
}

bool scan_sdt(const struct elf_file *file, const char *path, const struct probe_query *query,
	      struct probe_sites *out)
{
	struct probe_site site = { .kind = PROBE_SDT, .path = path, .build_id = file->build_id };
	GElf_Shdr header;
	struct cursor notes = elf_section_notes(elf_file_section(file, ".note.stapsdt", NULL)),
		      note;
	uint64_t base =
		notes.left && elf_file_section(file, ".stapsdt.base", &header) ? header.sh_addr : 0;

	while (notes_next(&notes, SDT_OWNER, NT_STAPSDT, &note))
		if (parse_note(file, note, base, &site) &&
		    (!query || probe_query_matches(query, &site)) && !probe_sites_add(out, site))
			return false;
	return true;
}

static bool add_function(const char *glob, const char *name, struct probe_site site,
			 struct map *seen, struct probe_sites *out)
{
	AUTO_FREE char *plain = name_plain(name);
	AUTO_FREE char *signature = strchr(glob, '(') ? name_signature(name) : NULL;

	if (!plain)
		return false;
	if (!probe_glob_matches(glob, name) && !probe_glob_matches(glob, signature ?: plain))
		return true;
	site.name = plain;
	return map_put(seen, site.offset, 0, 1) && probe_sites_add(out, site);
}

bool scan_functions(const struct elf_file *file, const char *path, const char *glob,
		    struct probe_sites *out)
{
	struct probe_site site = { .kind = PROBE_UPROBE,
				   .provider = "uprobe",
				   .path = path,
				   .build_id = file->build_id,
				   .arguments = "" };
	struct symtab table = symtab_fullest(file);
	AUTO(map_free) struct map seen = {};

	symtab_each (symbol, &table) {
		site.address = symbol.entry.st_value;
		/* A piece that was split off a function is not a call of it. */
		if (GELF_ST_TYPE(symbol.entry.st_info) == STT_FUNC &&
		    !strstr(symbol.name, ".cold") && !strstr(symbol.name, ".part.") &&
		    loads_offset(file->loads, site.address, &site.offset) &&
		    !map_get(&seen, site.offset, 0) &&
		    !add_function(glob, symbol.name, site, &seen, out))
			return false;
	}
	return true;
}

bool scan_symbol(const struct elf_file *file, const char *name, uint64_t *address)
{
	struct symtab table = symtab_fullest(file);
	bool is_found = false;

	symtab_each (symbol, &table) {
		if (!streq(symbol.name, name))
			continue;
		if (is_found && *address != symbol.entry.st_value)
			return false;
		*address = symbol.entry.st_value;
		is_found = true;
	}
	return is_found;
}

bool scan_has_own_marker(const struct elf_file *file, const char *provider, const char *name)
{
	struct cursor data = elf_file_bytes(file, ".rodata");

	if (!provider)
		return data.left &&
		       memmem(data.at, data.left, "\177trmark1", strlen("\177trmark1"));
	for (const char *kind = "mbec"; *kind && data.left; kind++) {
		struct path text = path_printf("\177trmark1%c%s:%s", *kind, provider, name);

		if (memmem(data.at, data.left, text.text, strlen(text.text) + 1))
			return true;
	}
	return false;
}
