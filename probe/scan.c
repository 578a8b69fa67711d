#include "probe/scan.h"

#include "base/io.h"
#include "dso/symbolize/demangle.h"

#define NT_STAPSDT 3
#define SDT_OWNER "stapsdt"

static bool file_offset(const struct elf_file *file, uint64_t address, uint64_t *offset)
{
	GElf_Phdr segment;

	for (int i = 0; gelf_getphdr(file->elf, i, &segment); i++) {
		if (segment.p_type == PT_LOAD && address - segment.p_vaddr < segment.p_filesz) {
			*offset = address - segment.p_vaddr + segment.p_offset;
			return true;
		}
	}
	return false;
}

static uint64_t take_address(const struct elf_file *file, struct cursor *in)
{
	size_t size = file->header.e_ident[EI_CLASS] == ELFCLASS64 ? 8 : 4;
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
	site->semaphore = 0;
	/* The note of code that the linker dropped has the address 0. */
	return !in.overran && address && loads_offset(file->loads, site->address, &site->offset) &&
	       (!semaphore || file_offset(file, semaphore + moved, &site->semaphore));
}

bool scan_sdt(const struct elf_file *file, const char *path, const struct probe_query *query,
	      struct probe_sites *out)
{
	struct probe_site site = { .kind = PROBE_SDT, .path = path, .build_id = file->build_id };
	GElf_Shdr header;
	Elf_Data *notes = elf_getdata(elf_file_section(file, ".note.stapsdt", &header), NULL);
	uint64_t base =
		notes && elf_file_section(file, ".stapsdt.base", &header) ? header.sh_addr : 0;
	size_t name_at, body_at;
	GElf_Nhdr note;

	for (size_t at = 0; notes && (at = gelf_getnote(notes, at, &note, &name_at, &body_at));) {
		const char *bytes = notes->d_buf;

		if (note.n_type == NT_STAPSDT && note.n_namesz == sizeof(SDT_OWNER) &&
		    memcmp(bytes + name_at, SDT_OWNER, sizeof(SDT_OWNER)) == 0 &&
		    parse_note(file, cursor_over(bytes + body_at, note.n_descsz), base, &site) &&
		    (!query || probe_query_matches(query, &site)) && !probe_sites_add(out, site))
			return false;
	}
	return true;
}

struct symbol_walk {
	const struct elf_file *file;
	Elf_Data *table;
	GElf_Shdr header;
	int next;
};

static struct symbol_walk walk_symbols(const struct elf_file *file)
{
	struct symbol_walk walk = { .file = file };

	walk.table = elf_getdata(elf_file_section(file, ".symtab", &walk.header) ?:
					 elf_file_section(file, ".dynsym", &walk.header),
				 NULL);
	return walk;
}

/* The name of the next symbol that is defined, or NULL. */
static const char *next_symbol(struct symbol_walk *walk, GElf_Sym *symbol)
{
	while (walk->table && gelf_getsym(walk->table, walk->next++, symbol)) {
		const char *name =
			elf_strptr(walk->file->elf, walk->header.sh_link, symbol->st_name);

		if (name && symbol->st_shndx != SHN_UNDEF)
			return name;
	}
	return NULL;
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
	struct symbol_walk walk = walk_symbols(file);
	AUTO(map_free) struct map seen = {};
	GElf_Sym symbol;

	for (const char *name; (name = next_symbol(&walk, &symbol));) {
		site.address = symbol.st_value;
		/* A piece that was split off a function is not a call of it. */
		if (GELF_ST_TYPE(symbol.st_info) == STT_FUNC && !strstr(name, ".cold") &&
		    !strstr(name, ".part.") &&
		    loads_offset(file->loads, site.address, &site.offset) &&
		    !map_get(&seen, site.offset, 0) && !add_function(glob, name, site, &seen, out))
			return false;
	}
	return true;
}

bool scan_symbol(const struct elf_file *file, const char *name, uint64_t *address)
{
	struct symbol_walk walk = walk_symbols(file);
	bool is_found = false;
	GElf_Sym symbol;

	for (const char *each; (each = next_symbol(&walk, &symbol));) {
		if (!streq(each, name))
			continue;
		if (is_found && *address != symbol.st_value)
			return false;
		*address = symbol.st_value;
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
